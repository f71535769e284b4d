package replace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pkg/xattr"

	"github.com/sframegen/sframegen/internal/reason"
)

const accessACL = "system.posix_acl_access"

// The kernel derives these from the content, or they hold a signature of it.
var integrityAttributes = []string{"security.ima", "security.evm"}

func listAttributes(f *os.File) ([]string, error) {
	list, err := xattr.FList(f)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	return slices.DeleteFunc(list, func(name string) bool { return slices.Contains(integrityAttributes, name) }), err
}

// copyAttributes covers ACLs, capabilities and security labels too.
func copyAttributes(to, from *os.File) error {
	wanted, err := listAttributes(from)
	if err != nil {
		return err
	}
	inherited, err := listAttributes(to)
	if err != nil {
		return err
	}
	// The directory's default ACL must not give anyone new rights.
	if slices.Contains(inherited, accessACL) {
		if err := xattr.FRemove(to, accessACL); err != nil {
			return err
		}
	}
	// The ACL goes last, as it may take away the right to set the others.
	if i := slices.Index(wanted, accessACL); i >= 0 {
		wanted = append(slices.Delete(wanted, i, i+1), accessACL)
	}
	for _, name := range wanted {
		value, err := xattr.FGet(from, name)
		if have, haveErr := xattr.FGet(to, name); err == nil && (haveErr != nil || !slices.Equal(have, value)) {
			err = xattr.FSet(to, name, value)
		}
		if err != nil {
			return fmt.Errorf("%s: %v", name, errors.Unwrap(err)) //nolint:errorlint // keeps the name in the message
		}
	}
	return nil
}

// Sealed returns a *reason.Refusal if a signature or checksum outside the file
// depends on its bytes.
func Sealed(f *os.File, paths []string) error {
	signed := SignedByAttribute(func(name string) []byte {
		value, _ := xattr.FGet(f, name) // one that cannot be read is not there
		return value
	})
	if signed != nil {
		return signed
	}
	if hasVerity(f) {
		return reason.Refuse(reason.Checksummed, "fs-verity holds its checksum, which any change would break: convert before enabling that")
	}
	for _, path := range paths {
		dir, name := filepath.Split(path)
		checksummed := ChecksummedBeside(name, func(neighbour string) bool {
			_, err := os.Lstat(dir + neighbour)
			return err == nil
		})
		if checksummed != nil {
			return checksummed
		}
	}
	return nil
}

// SignedByAttribute returns a refusal if one of a file's extended attributes holds its signature.
func SignedByAttribute(valueOf func(name string) []byte) error {
	for _, name := range integrityAttributes {
		// The first byte tells signatures from plain digests.
		if value := valueOf(name); len(value) != 0 && slices.Contains([]byte{3, 5, 6}, value[0]) {
			return reason.Refuse(reason.Signed, "the attribute %s holds a signature, which any change would break: convert before signing", name)
		}
	}
	return nil
}

// ChecksummedBeside returns a refusal if a file in the same directory holds the checksum of the one with this name.
func ChecksummedBeside(name string, exists func(neighbour string) bool) error {
	beside := []string{"." + name + ".hmac", name + ".hmac"}
	if stem, isLibrary := strings.CutSuffix(name, ".so"); isLibrary { // NSS
		beside = append(beside, stem+".chk")
	}
	if i := slices.IndexFunc(beside, exists); i >= 0 {
		return reason.Refuse(reason.Checksummed, "%s beside it holds its checksum, which any change would break: convert before making that", beside[i])
	}
	return nil
}
