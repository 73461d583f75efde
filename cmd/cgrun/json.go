package main

import (
	"io"

	"github.com/cgrun/cgrun/internal/jsonout"
)

// printJSON prints a value that has no captured output in it.
func printJSON[T any](w io.Writer, v T) error { return jsonout.Write(w, v) }
