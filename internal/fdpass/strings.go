package fdpass

import "encoding/json"

// String survives JSON byte for byte. A plain string has its invalid UTF-8
// replaced, which would change a file name.
type String string

// MarshalJSON encodes the bytes in base64.
func (s String) MarshalJSON() ([]byte, error) { return json.Marshal([]byte(s)) }

// UnmarshalJSON reverses MarshalJSON.
func (s *String) UnmarshalJSON(data []byte) error {
	var raw []byte
	err := json.Unmarshal(data, &raw)
	*s = String(raw)
	return err
}

// Strings is a list that survives JSON byte for byte, such as an argv.
type Strings []string

// MarshalJSON encodes each element in base64.
func (s Strings) MarshalJSON() ([]byte, error) {
	raw := make([][]byte, len(s))
	for i := range s {
		raw[i] = []byte(s[i])
	}
	return json.Marshal(raw)
}

// UnmarshalJSON reverses MarshalJSON.
func (s *Strings) UnmarshalJSON(data []byte) error {
	var raw [][]byte
	err := json.Unmarshal(data, &raw)
	*s = make(Strings, len(raw))
	for i := range raw {
		(*s)[i] = string(raw[i])
	}
	return err
}
