// Package wire encodes values for another process of the same executable.
//
// The form is CBOR and no interface. JSON would replace the invalid UTF-8 of a
// file name or an argument, and takes twice as long on a type's first use,
// which in these processes is nearly every use.
package wire

import (
	"math"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

var (
	encoder = sync.OnceValues(cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode)
	decoder = sync.OnceValues(cbor.DecOptions{
		UTF8: cbor.UTF8DecodeInvalid,
		// The input's size is the bound: it is checked before anything is allocated.
		MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
	}.DecMode)
)

// Encode keeps the exported fields that JSON would, and every byte of a string.
// It refuses a uintptr, and so a syscall.Errno.
func Encode[T any](value T) ([]byte, error) {
	mode, err := encoder()
	if err != nil {
		return nil, err
	}
	return mode.Marshal(value)
}

// Decode reverses Encode, and ignores what follows the value.
func Decode[T any](data []byte) (value T, err error) {
	mode, err := decoder()
	if err == nil {
		_, err = mode.UnmarshalFirst(data, &value)
	}
	return value, err
}

// DecodeLast returns the last whole value of several in a row, or the zero value.
func DecodeLast[T any](data []byte) (last T) {
	mode, err := decoder()
	for err == nil {
		var value T
		if data, err = mode.UnmarshalFirst(data, &value); err == nil {
			last = value
		}
	}
	return last
}
