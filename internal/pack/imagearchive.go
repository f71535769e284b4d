package pack

import (
	"fmt"
	"io"
	"io/fs"

	"github.com/sframegen/sframegen/internal/format/tarfile"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// openImageArchive opens an image whose files are the entries of a tarball.
func (p *Package) openImageArchive(t *tarball) error {
	im, err := p.openImage(t.openFollowingLinks)
	if err != nil {
		return err
	}
	p.checkCompression(t)
	p.write = func(dst replace.Content) (int64, error) {
		err := im.rewrite()
		if err != nil {
			return 0, err
		}
		changed, rename := im.changedBlobs()
		changes := &tarfile.Changes{Contents: map[*tarfile.Entry]*io.SectionReader{}, Rename: rename}
		for _, b := range changed {
			changes.Contents[t.byName[b.name]] = b.changed
		}
		// Newer versions of Docker give a tag's top layer by its diff ID there.
		if tags := t.byName["repositories"]; tags != nil && tags.Content != nil {
			document, err := readList(tags.Name, fromStart(tags.Content))
			if err != nil {
				return 0, err
			}
			changes.Contents[tags] = (&splice.Buffer{Bytes: []byte(rename.Replace(string(document)))}).Reader()
		}
		return writeStream(dst, func(to io.Writer) error { return t.write(to, nil, changes) })
	}
	return nil
}

// openFollowingLinks is a store. Docker links a layer that it has written before.
func (t *tarball) openFollowingLinks(name string) (*io.SectionReader, string, error) {
	const maxLinks = 8
	e := t.byName[name]
	for range maxLinks {
		if e != nil && e.Link != "" {
			e = t.byName[e.Link]
		}
	}
	if e == nil || e.Content == nil {
		return nil, "", fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	}
	return e.Content, e.Name, nil
}
