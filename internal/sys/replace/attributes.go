package replace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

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
	for _, name := range integrityAttributes {
		// The first byte tells signatures from plain digests.
		if value, err := xattr.FGet(f, name); err == nil && len(value) != 0 && slices.Contains([]byte{3, 5, 6}, value[0]) {
			return reason.Refuse(reason.Signed, "the attribute %s holds a signature, which any change would break: convert before signing", name)
		}
	}
	if hasVerity(f) {
		return reason.Refuse(reason.Checksummed, "fs-verity holds its checksum, which any change would break: convert before enabling that")
	}
	for _, path := range paths {
		dir, name := filepath.Split(path)
		beside := []string{"." + name + ".hmac", name + ".hmac"}
		if filepath.Ext(name) == ".so" { // NSS
			beside = append(beside, name[:len(name)-len(".so")]+".chk")
		}
		for _, checksum := range beside {
			if _, err := os.Lstat(dir + checksum); err == nil {
				return reason.Refuse(reason.Checksummed, "%s beside it holds its checksum, which any change would break: convert before making that", checksum)
			}
		}
	}
	return nil
}
