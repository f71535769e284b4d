package pack_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sframegen/sframegen/internal/pack"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/testing/fixture"
)

// The packages here are made around one program by the standard library, without
// compression. One whose program has been replaced must equal one that was made with the new program.

func tarOf(namesAndContents ...string) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for pair := range slices.Chunk(namesAndContents, 2) {
		fixture.Must(0, w.WriteHeader(&tar.Header{Name: pair[0], Size: int64(len(pair[1])), Mode: 0o755}))
		fixture.Must(io.WriteString(w, pair[1]))
	}
	fixture.Must(0, w.Close())
	return out.String()
}

func debOf(program string) string {
	member := func(name, content string) string { return fmt.Sprintf("%-48s%-10d`\n%s", name, len(content), content) }
	control := tarOf("./control", fmt.Sprintf("Package: p\nInstalled-Size: %d\n", 5+(len(program)+1023)/1024),
		"./md5sums", fmt.Sprintf("%x  other\n%x  usr/p\n", md5.Sum(nil), md5.Sum([]byte(program))))
	return "!<arch>\n" + member("debian-binary", "2.0\n") + member("control.tar", control) + member("data.tar", tarOf("./usr/p", program, "./other", ""))
}

func wheelOf(program string) string {
	digest := sha256.Sum256([]byte(program))
	record := fmt.Sprintf("\"p,1.so\",sha256=%s,%d\r\np.dist-info/RECORD,,", base64.RawURLEncoding.EncodeToString(digest[:]), len(program))
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, pair := range [][2]string{{"p,1.so", program}, {"p.dist-info/RECORD", record}} {
		size := uint64(len(pair[1]))
		header := &zip.FileHeader{Name: pair[0], CRC32: crc32.ChecksumIEEE([]byte(pair[1])), CompressedSize64: size, UncompressedSize64: size}
		fixture.Must(io.WriteString(fixture.Must(w.CreateRaw(header)), pair[1]))
	}
	fixture.Must(0, w.Close())
	return out.String()
}

func imageOf(program string) string {
	var files []string
	describe := func(kind, content string) string {
		digest := sha256.Sum256([]byte(content))
		files = append(files, fmt.Sprintf("blobs/sha256/%x", digest), content)
		return fmt.Sprintf(`{"size" : %d, "mediaType":"application/vnd.oci.image.%s", "digest":"sha256:%x", "x":{"size":1}}`, len(content), kind, digest)
	}
	layer := tarOf("p", program)
	config := fmt.Sprintf(`{"rootfs":{"diff_ids":["sha256:%x"]}}`, sha256.Sum256([]byte(layer)))
	manifest := fmt.Sprintf(`{"config":%s,"layers":[%s]}`, describe("config.v1+json", config), describe("layer.v1.tar", layer))
	index := fmt.Sprintf(`{"manifests":[%s]}`, describe("manifest.v1+json", manifest))
	return tarOf(append(files, "oci-layout", "{}", "index.json", index)...)
}

var (
	makers = []func(string) string{debOf, wheelOf, imageOf, func(program string) string { return tarOf("a", "b", "p", program, "c", "d") }}

	small = "\x7fELF" + string(make([]byte, 60))
	large = "\x7fELF" + string(bytes.Repeat([]byte{7}, 20000))
)

func withAllReplaced(file []byte, program string) ([]byte, error) {
	content := io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file)))
	if !pack.Is(content, "", true) {
		return nil, errors.New("no package")
	}
	p, err := pack.Open(content, 1)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	if p.Sealed != nil || len(p.Entries) == 0 {
		return file, p.Sealed
	}
	for _, e := range p.Entries {
		fixture.Must(0, p.Replace(e, []byte(program)))
	}
	var out splice.Buffer
	_, err = p.Write(&out)
	return out.Bytes, err
}

func TestRewritingEqualsMakingAnew(t *testing.T) {
	for i, packageOf := range makers {
		for _, pair := range [][2]string{{small, large}, {large, small}} {
			got, err := withAllReplaced([]byte(packageOf(pair[0])), pair[1])
			if err != nil || string(got) != packageOf(pair[1]) {
				t.Errorf("package %d, from %d to %d bytes: %v", i, len(pair[0]), len(pair[1]), err)
			}
		}
	}
}

// checkAny requires that whatever can be rewritten can be read again.
func checkAny(t *testing.T, file []byte) {
	once, err := withAllReplaced(file, large)
	if err != nil {
		return
	}
	_, err = withAllReplaced(once, large)
	if err != nil {
		t.Errorf("the output is refused: %v", err)
	}
}

func TestDamagedPackages(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 9))
	for _, packageOf := range makers {
		for range 200 {
			file := []byte(packageOf(small))
			file[random.IntN(len(file))] = byte(random.Uint32())
			checkAny(t, file[:len(file)-random.IntN(2)*random.IntN(len(file))])
		}
	}
}

func FuzzPackage(f *testing.F) {
	for _, packageOf := range makers {
		f.Add([]byte(packageOf(small)))
	}
	f.Fuzz(checkAny)
}
