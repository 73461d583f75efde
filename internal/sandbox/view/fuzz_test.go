package view

import (
	"strings"
	"testing"
)

func FuzzShebang(f *testing.F) {
	f.Add("#!/bin/sh -e\n")
	f.Add("#! /usr/bin/env -S A=1 node --flag\n")
	f.Fuzz(func(t *testing.T, head string) {
		first, _, _ := strings.Cut(head, "\n")
		if name := parseShebang(head); name != "" && (!strings.HasPrefix(first, "#!") || !strings.Contains(first, name)) {
			t.Errorf("%q is not in the first line", name)
		}
	})
}
