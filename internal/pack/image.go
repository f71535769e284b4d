package pack

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/format/tarfile"
	"github.com/sframegen/sframegen/internal/reason"
)

// An image is a graph of files, each named by its digest: indexes list manifests, and a
// manifest lists layers and a configuration, which has the digests of the layers before
// their compression, the diff IDs. index.json is the root. `docker save` writes a second
// root, manifest.json, or in older versions only that, which names files by their paths.
// When a layer changes, so does everything above it.

const (
	ociRoot    = "index.json"
	dockerRoot = "manifest.json"
)

// store is where an image's files are. It returns fs.ErrNotExist for a missing one.
type store func(name string) (content *io.SectionReader, resolvedName string, err error)

// blob is one file of an image.
type blob struct {
	name     string // in the store
	content  *io.SectionReader
	digest   string // as algorithm:hex
	document []byte // unless it is a layer, or something that we do not know
	children []*blob
	layer    *tarball
	// For a configuration: how many manifests list it, and whether one of them has a layer that must stay.
	manifests     int
	hasFixedLayer bool

	isRewritten bool
	changed     *io.SectionReader // nil if it stays
	renamings   []renaming        // its own digest's, and a layer's diff ID's
}

// renaming is a digest that has changed.
type renaming struct {
	from, to string
	size     int64
}

type image struct {
	*Package
	open   store
	blobs  map[string]*blob // by their names
	all    []*blob          // in the order in which they were met
	roots  []*blob
	layers []*blob
}

// descriptor is how one file of an image points at another.
type descriptor struct {
	MediaType   string
	Digest      string
	Annotations map[string]string
}

func isImage(t *tarball) bool {
	if t.has("oci-layout") && t.has(ociRoot) {
		return true
	}
	root := t.byName[dockerRoot]
	if root == nil || root.Content == nil {
		return false
	}
	var list []dockerManifest
	document, err := readList(dockerRoot, fromStart(root.Content))
	return err == nil && json.Unmarshal(document, &list) == nil && len(list) != 0 && t.has(tarfile.CleanName(list[0].Config))
}

type dockerManifest struct {
	Config string
	Layers []string
}

func (p *Package) openImage(open store) (*image, error) {
	im := &image{Package: p, open: open, blobs: map[string]*blob{}}
	p.Kind = Image
	err := cmp.Or(im.addRoot(ociRoot, im.followManifest), im.addRoot(dockerRoot, im.followDockerRoot))
	if err != nil {
		return nil, err
	}
	err = im.eachLayer(func(b *blob) (err error) {
		b.layer, err = p.openTarball(b.content)
		return err
	})
	if err != nil {
		return nil, err
	}
	tarballs := im.tarballs()
	for _, b := range im.layers {
		const shortID = 12
		p.addEntries(hexOf(b.digest)[:shortID]+"/", b.layer, tarballs...)
	}
	return im, nil
}

func (im *image) tarballs() (list []*tarball) {
	for _, b := range im.layers {
		list = append(list, b.layer)
	}
	return list
}

func hexOf(digest string) string {
	_, digits, _ := strings.Cut(digest, ":")
	return digits
}

func (im *image) addRoot(name string, follow func(*blob, int) error) error {
	root, _, err := im.load(name, "")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	im.roots = append(im.roots, root)
	return cmp.Or(root.readDocument(), follow(root, 0))
}

// load returns the blob of a name, and checks that it has the digest, if that is not "".
func (im *image) load(name, digest string) (b *blob, isNew bool, err error) {
	const maxBlobs = 1 << 14
	if known := im.blobs[name]; known != nil {
		return known, false, nil
	}
	content, name, err := im.open(name)
	if err != nil || im.blobs[name] != nil {
		return im.blobs[name], false, err
	}
	if len(im.all) == maxBlobs {
		return nil, false, fmt.Errorf("the image has more than %d parts", maxBlobs)
	}
	b = &blob{name: name, content: content}
	b.digest, err = digestLike(cmp.Or(digest, "sha256:"), content)
	if err == nil && digest != "" && b.digest != digest {
		err = fmt.Errorf("%s is damaged: its digest is %s", name, b.digest)
	}
	im.blobs[name] = b
	im.all = append(im.all, b)
	return b, true, err
}

// digestLike returns the digest of content, by the algorithm of another.
func digestLike(other string, content *io.SectionReader) (string, error) {
	algorithm, _, _ := strings.Cut(other, ":")
	sum, err := digestOf(hashes[algorithm], content)
	return algorithm + ":" + hex.EncodeToString(sum), err
}

func (b *blob) readDocument() (err error) {
	const maxSize = 16 << 20
	if b.content.Size() > maxSize {
		return fmt.Errorf("%s is larger than %d bytes", b.name, maxSize)
	}
	b.document, err = readList(b.name, fromStart(b.content))
	return err
}

var (
	validDigest  = regexp.MustCompile(`^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`)
	manifestType = regexp.MustCompile(`^(|.*\.(image\.index|image\.manifest|distribution\.manifest|distribution\.manifest\.list)\.v[12]\+json)$`)
	configType   = regexp.MustCompile(`\.(image\.config|container\.image)\.v1\+json$`)
	layerType    = regexp.MustCompile(`\.(image\.layer\.v1\.tar(\+gzip|\+zstd)?|image\.rootfs\.diff\.tar(\.gzip|\.zstd)?)$`)
)

// followManifest adds what an index or a manifest lists.
func (im *image) followManifest(parent *blob, depth int) error {
	const maxDepth = 8
	var document struct {
		Manifests, Layers, Blobs []descriptor
		Config                   *descriptor
	}
	err := json.Unmarshal(parent.document, &document)
	if err == nil && depth > maxDepth {
		err = fmt.Errorf("indexes are nested more than %d deep", maxDepth)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", parent.name, err)
	}
	descriptors := slices.Concat(document.Manifests, document.Layers, document.Blobs)
	if document.Config != nil {
		descriptors = append(descriptors, *document.Config)
	}
	// Artifacts also have layers, and nothing says what depends on those.
	isRunnable := document.Config != nil && configType.MatchString(document.Config.MediaType)
	hasFixedLayer := false
	for i, d := range descriptors {
		child, isNew, err := im.loadDescribed(parent, d)
		isLayer := isRunnable && i < len(descriptors)-1
		isOurs := isLayer && child != nil && im.canRewrite(d)
		hasFixedLayer = hasFixedLayer || isLayer && !isOurs
		if isRunnable && !isLayer && child != nil {
			im.noteConfiguration(child, hasFixedLayer)
		}
		switch {
		case err != nil:
			return err
		case child == nil || !isNew:
		case i < len(document.Manifests) && manifestType.MatchString(d.MediaType):
			err = cmp.Or(child.readDocument(), im.followManifest(child, depth+1))
		case configType.MatchString(d.MediaType):
			err = child.readDocument()
		case isOurs:
			im.layers = append(im.layers, child)
		case i < len(document.Manifests) && strings.Contains(d.MediaType, "manifest"):
			im.Sealed = reason.Refuse(reason.Unsupported, "it has a manifest of the type %s, which may list the same layers", d.MediaType)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// noteConfiguration refuses an image in which one list of diff IDs would have to fit both changed and unchanged layers.
func (im *image) noteConfiguration(config *blob, hasFixedLayer bool) {
	config.manifests++
	config.hasFixedLayer = config.hasFixedLayer || hasFixedLayer
	if config.manifests > 1 && config.hasFixedLayer {
		im.Sealed = reason.Refuse(reason.Unsupported, "several manifests share the configuration %s, and a layer of one of them cannot be rewritten: "+
			"copy only one of them with skopeo", config.digest)
	}
}

// loadDescribed returns nil for a blob that is not there, as those of other platforms may not be.
func (im *image) loadDescribed(parent *blob, d descriptor) (child *blob, isNew bool, err error) {
	if !validDigest.MatchString(d.Digest) {
		return nil, false, fmt.Errorf("%s: %q is not a digest that we know", parent.name, d.Digest)
	}
	child, isNew, err = im.load("blobs/"+strings.Replace(d.Digest, ":", "/", 1), d.Digest)
	if errors.Is(err, fs.ErrNotExist) {
		if layerType.MatchString(d.MediaType) {
			im.warn("the layer %s is not in the image, and stays as it is", d.Digest)
		}
		return nil, false, nil
	}
	parent.children = append(parent.children, child)
	return child, isNew, err
}

func (im *image) canRewrite(d descriptor) bool {
	hasContents := false
	for key := range d.Annotations {
		hasContents = hasContents || strings.Contains(key, "stargz/toc") || strings.Contains(key, "zstd-chunked")
	}
	isOurs := layerType.MatchString(d.MediaType) && !hasContents
	if !isOurs && strings.Contains(d.MediaType, ".tar") {
		im.warn("the layer %s stays as it is: it is encrypted or foreign, or has a table of its contents", d.Digest)
	}
	return isOurs
}

// followDockerRoot stands a blob without a name in for each manifest of the list.
func (im *image) followDockerRoot(root *blob, _ int) error {
	var list []dockerManifest
	err := json.Unmarshal(root.document, &list)
	if err != nil {
		return fmt.Errorf("%s: %w", root.name, err)
	}
	for _, listed := range list {
		manifest := &blob{}
		for i, name := range append([]string{listed.Config}, listed.Layers...) {
			child, isNew, err := im.load(tarfile.CleanName(name), "")
			switch {
			case err != nil:
				return fmt.Errorf("%s: %w", root.name, err)
			case isNew && i == 0:
				err = child.readDocument()
			case isNew:
				im.layers = append(im.layers, child)
			}
			if err != nil {
				return err
			}
			manifest.children = append(manifest.children, child)
		}
		root.children = append(root.children, manifest)
	}
	return nil
}
