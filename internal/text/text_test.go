package text

import "testing"

func TestForeignTextIsInert(t *testing.T) {
	if got, want := Line("é\x1b[2J\n\u202e\x9b\u009b\ufffd ok"), `é\x1b[2J\n\u202e\x9b\u009b`+"\ufffd ok"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := Command([]string{"sh", "-c", "it's\r", ""}), `sh -c 'it'\''s\r' ''`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
