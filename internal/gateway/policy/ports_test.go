package policy

import "testing"

func TestParsePublish(t *testing.T) {
	for text, want := range map[string]Publish{"8080": {8080, 8080}, "8080:3000": {8080, 3000}, "": {}, "0": {}, "80:": {}, "1:2:3": {}, "70000": {}, "+1": {}} {
		if got, err := ParsePublish(text); got != want || (err != nil) != (want == Publish{}) {
			t.Errorf("ParsePublish(%q) = %v, %v", text, got, err)
		}
	}
}

func FuzzParsePublish(f *testing.F) {
	f.Add("80")
	f.Add("08:65535")
	f.Fuzz(func(t *testing.T, s string) {
		if p, err := ParsePublish(s); err == nil {
			if again, err := ParsePublish(p.String()); err != nil || again != p {
				t.Errorf("%q became %v, then %v, %v", s, p, again, err)
			}
		}
	})
}

func TestParseForward(t *testing.T) {
	for text, want := range map[string]string{
		"5432": "5432:localhost:5432", "80:DB.test:81": "80:db.test:81", "80:[::1]:81": "80:[::1]:81",
		"": "", "0": "", "80:81": "", "80:db.test": "", "80:[::1]": "", "db.test:80": "", "80:*.test:81": "",
	} {
		if got, err := ParseForward(text); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q: got %v, %v; want %q", text, got, err, want)
		}
	}
}
