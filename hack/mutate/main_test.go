package main

import "testing"

func TestEverySafeguardIsWhereTheListSays(t *testing.T) {
	for _, s := range safeguards() {
		if _, err := s.mutant("../.."); err != nil {
			t.Errorf("%s: %v", s.name, err)
		}
	}
}
