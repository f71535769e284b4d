package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/sframegen/sframegen/internal/sys/parallel"
)

// Work that was left undone must never look like success.
func TestEachReportsACancelledContext(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	pool, done := parallel.NewPool(1), 0
	defer pool.Enter()()
	err := pool.Each(ctx, 10, func(i int) error {
		done++
		if i == 3 {
			cancel()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || done != 4 {
		t.Errorf("%d items were done, and the error is %v", done, err)
	}
}

func TestEachReportsTheFirstError(t *testing.T) {
	err := parallel.NewPool(4).Each(context.Background(), 100, func(i int) error {
		if i%10 == 7 {
			return fmt.Errorf("item %d", i)
		}
		return nil
	})
	if err == nil || err.Error() != "item 7" {
		t.Error(err)
	}
}
