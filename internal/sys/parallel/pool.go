// Package parallel shares one limit between work on several files and work within one.
package parallel

import (
	"context"
	"sync"
	"sync/atomic"
)

// Pool limits how many goroutines compute at once. A goroutine that has entered
// borrows idle places for helpers and never waits for one, so nesting cannot deadlock.
type Pool struct{ places chan struct{} }

// NewPool returns a pool of n places.
func NewPool(n int) *Pool { return &Pool{places: make(chan struct{}, n)} }

// Enter waits for a place and returns the function that gives it back.
func (p *Pool) Enter() (leave func()) {
	p.places <- struct{}{}
	return p.leave
}

func (p *Pool) leave() { <-p.places }

func (p *Pool) borrow() bool {
	select {
	case p.places <- struct{}{}:
		return true
	default:
		return false
	}
}

// Start runs work beside the caller if a place is idle, and else within the
// first call of wait. The caller's own place is free for others while it waits.
func (p *Pool) Start(work func()) (wait func()) {
	if !p.borrow() {
		return sync.OnceFunc(work)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer p.leave()
		work()
	}()
	return sync.OnceFunc(func() {
		p.leave()
		<-done
		p.Enter()
	})
}

// Each calls work for 0 to n-1, with helpers as places fall idle. It returns the
// error of the lowest index, so that the result does not depend on timing.
func (p *Pool) Each(ctx context.Context, n int, work func(i int) error) error {
	var next atomic.Int64
	var helpers sync.WaitGroup
	errs := make([]error, n)
	var drain func()
	drain = func() {
		for i := int(next.Add(1)) - 1; i < n && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
			if i+1 < n && p.borrow() {
				helpers.Go(func() {
					defer p.leave()
					drain()
				})
			}
			errs[i] = work(i)
		}
	}
	drain()
	helpers.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// InOrder calls work for 0 to n-1 on up to jobs goroutines, and hands the results
// to report in order, one at a time. A slow item holds back at most a bounded
// number of finished ones.
func InOrder[T any](jobs, n int, work func(i int) T, report func(T)) {
	const backlog = 4096
	results := make(chan chan T, backlog)
	todo := make(chan func())
	for range min(jobs, n) {
		go func() {
			for task := range todo {
				task()
			}
		}()
	}
	go func() {
		defer close(results)
		defer close(todo)
		for i := range n {
			result := make(chan T, 1)
			results <- result
			todo <- func() { result <- work(i) }
		}
	}()
	for result := range results {
		report(<-result)
	}
}
