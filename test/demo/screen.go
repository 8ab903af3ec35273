package main

import (
	"fmt"
	"os"
	"sync"
)

// screen prints a story. On a terminal, one status line stays below it and is redrawn in place.
type screen struct {
	out              *os.File
	terminal, colour bool
	mu               sync.Mutex
}

const (
	bold   = "1"
	green  = "32"
	yellow = "33"
	cyan   = "36"

	eraseLine = "\r\x1b[K"
)

func newScreen(out *os.File) *screen {
	info, err := out.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0 && os.Getenv("TERM") != "dumb"
	return &screen{out: out, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

func (s *screen) say(text string) { s.print(text + "\n") }

func (s *screen) title(format string, args ...any) {
	s.say(s.paint(bold, fmt.Sprintf(format, args...)))
}

func (s *screen) done(format string, args ...any) {
	s.say(s.paint(green, "✓ ") + fmt.Sprintf(format, args...))
}

func (s *screen) alert(text string) { s.say(s.paint(yellow, "! "+text)) }

func (s *screen) status(text string) {
	if s.terminal {
		s.print("  " + s.paint(cyan, text) + " ")
	} else {
		s.say("  " + text)
	}
}

func (s *screen) print(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.terminal {
		text = eraseLine + text
	}
	fmt.Fprint(s.out, text)
}

func (s *screen) paint(style, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}
