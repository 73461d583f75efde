// Package must ends a test at an error that it cannot go on from.
package must

import "testing"

// Do fails the test at once unless err is nil.
func Do(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
