package main

import (
	"os"
	"strings"

	"github.com/rivo/uniseg"
	"golang.org/x/term"

	"github.com/cgrun/cgrun/internal/text"
)

// column is one column of a table.
type column struct {
	title string
	// figures are aligned to the right.
	figures bool
	// least is the width that the column may be cut to, or 0 to keep it whole.
	least int
}

// terminalSize is that of stdout, or zeros if it is not a terminal.
func terminalSize() (width, height int) {
	width, height, _ = term.GetSize(int(os.Stdout.Fd()))
	return max(width, 0), max(height, 0)
}

// formatTable returns the title line and a line for each row, made safe for a
// terminal and no wider than width, unless that is 0.
func formatTable(columns []column, rows [][]string, width int) []string {
	const gap = "  "
	titles := make([]string, len(columns))
	for i, c := range columns {
		titles[i] = c.title
	}
	rows = append([][]string{titles}, rows...)
	widths := make([]int, len(columns))
	for _, row := range rows {
		for i := range row {
			row[i] = text.Line(row[i])
			widths[i] = max(widths[i], displayWidth(row[i]))
		}
	}
	excess := len(gap)*(len(columns)-1) - width
	for _, w := range widths {
		excess += w
	}
	// The widest of the columns that may be cut gives way first.
	for ; width > 0 && excess > 0; excess-- {
		widest := -1
		for i, c := range columns {
			if c.least > 0 && widths[i] > c.least && (widest < 0 || widths[i]-c.least > widths[widest]-columns[widest].least) {
				widest = i
			}
		}
		if widest < 0 {
			break
		}
		widths[widest]--
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i, c := range columns {
			row[i] = fit(row[i], widths[i])
			if c.figures {
				row[i] = strings.Repeat(" ", widths[i]-displayWidth(row[i])) + row[i]
			} else if i < len(columns)-1 {
				row[i] += strings.Repeat(" ", widths[i]-displayWidth(row[i]))
			}
		}
		if lines[n] = strings.Join(row, gap); width > 0 {
			lines[n] = fit(lines[n], width)
		}
	}
	return lines
}

// displayWidth counts the cells that printable text takes.
func displayWidth(s string) int {
	if !strings.ContainsFunc(s, func(c rune) bool { return c > '~' }) {
		return len(s)
	}
	return uniseg.StringWidth(s)
}

// fit cuts s between characters, and marks the cut, if it is wider than width.
func fit(s string, width int) string {
	if displayWidth(s) <= width {
		return s
	}
	rest, room := s, width-1
	for state := -1; ; {
		_, after, cells, next := uniseg.FirstGraphemeClusterInString(rest, state)
		if cells > room {
			return s[:len(s)-len(rest)] + "…"
		}
		rest, room, state = after, room-cells, next
	}
}
