package statusview

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

const refreshInterval = 2 * time.Second

// The terminal's control sequences. Wrapping is off, so that a long row is cut and the rest stay in their places.
const (
	enterScreen = "\x1b[?1049h\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?1049l"
	home        = "\x1b[H"
	clearBelow  = "\x1b[J"
)

// Screen is a terminal that is drawn again and again.
type Screen struct {
	out    io.Writer
	height func() int
}

// WidthOf is zero unless the output is a terminal. Elsewhere a row stays on one line, for grep.
func WidthOf(out io.Writer) (width int) {
	if file, isFile := out.(*os.File); isFile {
		width, _, _ = term.GetSize(int(file.Fd()))
	}
	return max(width, 0)
}

// ScreenOf returns nil unless the output is a terminal that can be redrawn.
func ScreenOf(out io.Writer) *Screen {
	file, isFile := out.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &Screen{out: out, height: func() int {
		if _, height, err := term.GetSize(int(file.Fd())); err == nil && height > 0 {
			return height
		}
		return 24
	}}
}

// Follow shows the view, and then a fresh one at intervals until ctx ends. If none comes, the last stays, with its age.
func (s *Screen) Follow(ctx context.Context, top Top, view View, fetch func(context.Context) (View, error)) error {
	_, _ = io.WriteString(s.out, enterScreen)
	defer func() { _, _ = io.WriteString(s.out, leaveScreen) }()
	fetched, heading := time.Now(), "Ctrl-C ends it."
	for {
		if err := s.draw(top, view, fetched.Format(time.TimeOnly)+"  "+heading); err != nil {
			return err
		}
		select {
		case <-time.After(refreshInterval):
		case <-ctx.Done():
			return nil
		}
		fresh, err := fetch(ctx)
		if err == nil {
			view, fetched, heading = fresh, time.Now(), "Ctrl-C ends it."
		} else {
			heading = fmt.Sprintf("STALE, from %s: %s", ago(fetched, time.Now()), printable(err.Error()))
		}
	}
}

func (s *Screen) draw(top Top, view View, heading string) error {
	var text strings.Builder
	height := s.height()
	if err := top.Print(&text, view, height); err != nil {
		return err
	}
	if silent := Silent(view.Replicas); silent != nil {
		heading += "\n" + firstFew(silent)
	}
	lines := strings.Split(heading+"\n"+strings.TrimSuffix(text.String(), "\n"), "\n")
	if len(lines) > height {
		lines = append(lines[:height-1], fmt.Sprintf("and %d more: `watchproxy top | less` has all", len(lines)-height+1))
	}
	_, err := io.WriteString(s.out, home+clearBelow+strings.Join(lines, "\n"))
	return err
}
