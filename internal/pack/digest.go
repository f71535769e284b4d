package pack

import (
	"crypto"
	_ "crypto/sha256" // for crypto.SHA256
	_ "crypto/sha512" // for crypto.SHA384 and crypto.SHA512
	"errors"
	"fmt"
	"io"
)

// hashes are those that wheels and images may use, by their names there.
var hashes = map[string]crypto.Hash{"sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512}

func digestOf(hash crypto.Hash, content *io.SectionReader) ([]byte, error) {
	digest := hash.New()
	_, err := io.Copy(digest, fromStart(content))
	return digest.Sum(nil), err
}

// digests returns those of a replaced entry's old and new content.
func (e *Entry) digests(hash crypto.Hash) (before, after []byte, err error) {
	before, err = digestOf(hash, e.Content)
	after, otherErr := digestOf(hash, e.replacement)
	return before, after, errors.Join(err, otherErr)
}

// wrongChecksum is an error, since a new checksum would hide that the package is damaged.
func wrongChecksum(e *Entry) error {
	return fmt.Errorf("the checksum of %s does not match the file, so the package is damaged or was edited", e.Name)
}
