// Package systemtest holds the tests of the whole: the layering of packages and,
// under the build tag "tools", those that run converted programs. scripts/test
// installs what they need.
package systemtest
