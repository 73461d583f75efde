package scope

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

// systemd writes a transient unit to a file, and reads the file again when it
// reloads. It does not escape all that its own parser acts on. The functions here
// put a user's text in a form that comes back from that file unchanged.

// unitDescription cleans a description. systemd escapes "%" in it, and nothing else.
func unitDescription(text string) string {
	// strings.Map also replaces the bytes that are not UTF-8, which D-Bus refuses.
	text = strings.Map(func(r rune) rune {
		switch {
		case unicode.IsControl(r):
			return ' '
		case 0xfdd0 <= r && r <= 0xfdef, r&0xfffe == 0xfffe:
			return unicode.ReplacementChar // systemd refuses Unicode's noncharacters.
		}
		return r
	}, text)
	// The parser drops the spaces around a value.
	text = strings.Trim(text, " ")
	// An odd number of backslashes at the end would join the next line to this one.
	if backslashes := len(text) - len(strings.TrimRight(text, `\`)); backslashes%2 == 1 {
		text += `\`
	}
	return cmp.Or(text, "cgrun")
}

// unitDevice names a device by its number if its path would be misread, as a link
// such as /dev/disk/by-label/My\x20Disk would be. systemd escapes nothing in it.
func unitDevice(device string) (string, error) {
	if !strings.ContainsAny(device, `\%"'`) {
		return device, nil
	}
	var stat unix.Stat_t
	err := unix.Stat(device, &stat)
	kind := map[uint32]string{unix.S_IFCHR: "char", unix.S_IFBLK: "block"}[stat.Mode&unix.S_IFMT]
	if err != nil || kind == "" {
		return "", fmt.Errorf("%q is not an existing device, and systemd would misread a backslash, a quote or a %% in its name", device)
	}
	return fmt.Sprintf("/dev/%s/%d:%d", kind, unix.Major(stat.Rdev), unix.Minor(stat.Rdev)), nil
}
