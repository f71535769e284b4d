package pack

import (
	"bytes"
	"context"
	"crypto"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// The documents are edited as text: a digest is replaced by one of the same length, and the
// size beside it by the new one. All else stays, also the fields that we do not know.

func (im *image) eachLayer(work func(*blob) error) error {
	pool := parallel.NewPool(im.jobs)
	defer pool.Enter()()
	return pool.Each(context.Background(), len(im.layers), func(i int) error {
		err := work(im.layers[i])
		if err != nil {
			return fmt.Errorf("layer %s: %w", im.layers[i].name, err)
		}
		return nil
	})
}

// rewrite makes the new content of all blobs that change.
func (im *image) rewrite() error {
	err := im.eachLayer(im.rewriteLayer)
	for i := 0; i < len(im.roots) && err == nil; i++ {
		_, err = im.rewriteAbove(im.roots[i])
	}
	if err != nil {
		return err
	}
	im.warnOfDatabases(im.tarballs()...)
	im.warn("the image's digest changes%s, so its signatures and attestations, and references by digest, no longer fit it", im.describeNewDigest())
	return nil
}

func (im *image) describeNewDigest() string {
	if top := im.roots[0].children; len(top) == 1 && top[0].changed != nil {
		return fmt.Sprintf(" from %s to %s", top[0].digest, top[0].renamings[0].to)
	}
	return ""
}

func (im *image) rewriteLayer(b *blob) (err error) {
	b.isRewritten = true
	if len(b.layer.changed()) == 0 {
		return nil
	}
	plain := crypto.SHA256.New()
	content, err := im.spool(func(to io.Writer) error { return b.layer.write(to, plain, nil) })
	if err != nil {
		return err
	}
	err = b.setContent(content)
	if err != nil || b.layer.compression == nil && strings.HasPrefix(b.digest, "sha256:") {
		return err
	}
	diffID, err := digestLike("sha256:", b.layer.plain)
	b.renamings = append(b.renamings, renaming{from: diffID, to: "sha256:" + hex.EncodeToString(plain.Sum(nil)), size: -1})
	return err
}

func (b *blob) setContent(content *io.SectionReader) error {
	digest, err := digestLike(b.digest, content)
	b.changed = content
	b.renamings = []renaming{{b.digest, digest, content.Size()}}
	return err
}

// rewriteAbove rewrites a document once those that it lists are done. It returns what its parent must know.
func (im *image) rewriteAbove(b *blob) ([]renaming, error) {
	if b.isRewritten || len(b.children) == 0 {
		return b.renamings, nil
	}
	b.isRewritten = true
	var below []renaming
	for _, child := range b.children {
		renamings, err := im.rewriteAbove(child)
		if err != nil {
			return nil, err
		}
		below = append(below, renamings...)
	}
	// A configuration lists nothing, but holds the diff IDs of the layers beside it.
	for _, child := range b.children {
		if child.document == nil || len(child.children) != 0 || child.isRewritten {
			continue
		}
		child.isRewritten = true
		err := im.editDocument(child, below)
		if err != nil {
			return nil, err
		}
		below = append(below, child.renamings...)
	}
	if b.document == nil {
		b.renamings = below
		return below, nil
	}
	err := im.editDocument(b, below)
	return b.renamings, err
}

func (im *image) editDocument(b *blob, renamings []renaming) error {
	if len(renamings) == 0 {
		return nil
	}
	edited, err := im.withNewDescriptors(b.document, renamings)
	if err != nil {
		return fmt.Errorf("%s: %w", b.name, err)
	}
	edited = []byte(replacerFor(renamings).Replace(string(edited)))
	if bytes.Equal(edited, b.document) {
		return nil
	}
	return b.setContent((&splice.Buffer{Bytes: edited}).Reader())
}

// replacerFor replaces the digits alone, since paths have them without their algorithm.
func replacerFor(renamings []renaming) *strings.Replacer {
	var pairs []string
	for _, r := range renamings {
		pairs = append(pairs, hexOf(r.from), hexOf(r.to))
	}
	return strings.NewReplacer(pairs...)
}

// span is where a value is in a document.
type span struct{ start, end int64 }

// withNewDescriptors changes the size, and any embedded copy, in each object that has a renamed digest.
func (im *image) withNewDescriptors(document []byte, renamings []renaming) ([]byte, error) {
	type edit struct {
		span
		text string
	}
	var edits []edit
	decoder := json.NewDecoder(bytes.NewReader(document))
	err := eachObject(decoder, document, 0, func(fields map[string]span) {
		var digest string
		_ = json.Unmarshal(document[fields["digest"].start:fields["digest"].end], &digest) // else it is no descriptor
		i := slices.IndexFunc(renamings, func(r renaming) bool { return r.from == digest && r.size >= 0 })
		if size, hasSize := fields["size"]; i >= 0 && hasSize {
			edits = append(edits, edit{size, strconv.FormatInt(renamings[i].size, 10)})
		}
		if data, hasData := fields["data"]; i >= 0 && hasData {
			edits = append(edits, edit{data, strconv.Quote(im.embedded(digest))})
		}
	})
	slices.SortFunc(edits, func(a, b edit) int { return int(b.start - a.start) })
	for _, e := range edits {
		document = slices.Concat(document[:e.start], []byte(e.text), document[e.end:])
	}
	return document, err
}

// embedded returns a changed blob as a descriptor may hold it, or "", which stands for none.
func (im *image) embedded(digest string) string {
	b := im.all[slices.IndexFunc(im.all, func(b *blob) bool { return b.digest == digest && b.changed != nil })]
	if b.document == nil {
		return ""
	}
	return base64.StdEncoding.EncodeToString(prefixOf(b.changed, int(b.changed.Size())))
}

// eachObject reads one value, and calls visit for each object in it with the places of its plain values.
func eachObject(decoder *json.Decoder, document []byte, depth int, visit func(map[string]span)) error {
	const maxDepth = 100
	token, err := decoder.Token()
	opening, isNested := token.(json.Delim)
	if err != nil || !isNested {
		return err
	}
	if depth > maxDepth {
		return fmt.Errorf("its JSON is nested more than %d deep", maxDepth)
	}
	fields := map[string]span{}
	for decoder.More() && err == nil {
		var key json.Token
		if opening == '{' {
			key, _ = decoder.Token() // an error comes again with the value
		}
		rest := document[decoder.InputOffset():]
		start := int64(len(document) - len(bytes.TrimLeft(rest, ": \t\r\n")))
		err = eachObject(decoder, document, depth+1, visit)
		isPlain := start < int64(len(document)) && document[start] != '{' && document[start] != '['
		if name, isField := key.(string); isField && isPlain && err == nil {
			fields[name] = span{start, decoder.InputOffset()}
		}
	}
	if err != nil {
		return err
	}
	visit(fields)
	_, err = decoder.Token()
	return err
}

// changedBlobs returns the blobs that have new content, and what changes in their names.
func (im *image) changedBlobs() (changed []*blob, rename *strings.Replacer) {
	var renamings []renaming
	for _, b := range im.all {
		if b.changed != nil {
			changed = append(changed, b)
			renamings = append(renamings, b.renamings...)
		}
	}
	return changed, replacerFor(renamings)
}
