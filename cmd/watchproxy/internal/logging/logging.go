// Package logging makes the one log that everything writes to.
package logging

import (
	"io"
	stdlog "log"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/rs/zerolog"
	"golang.org/x/term"
	"k8s.io/klog/v2"
)

// New returns a log in the format "json", "text" or "auto", which is text on a terminal.
func New(out io.Writer, level, format string) (zerolog.Logger, error) {
	least, err := zerolog.ParseLevel(level)
	file, isFile := out.(*os.File)
	terminal := isFile && term.IsTerminal(int(file.Fd()))
	if format == "text" || format == "auto" && terminal {
		out = zerolog.ConsoleWriter{Out: out, TimeFormat: time.TimeOnly, NoColor: !terminal || os.Getenv("NO_COLOR") != ""}
	}
	return zerolog.New(zerolog.SyncWriter(out)).Level(least).With().Timestamp().Logger(), err
}

// Capture sends what libraries write to klog and to the standard log here. Call it before they run.
func Capture(log zerolog.Logger) {
	// Set this way, klog keeps its own verbosity of 0; its higher levels print requests.
	klog.SetLogger(logr.FromSlogHandler(zerolog.NewSlogHandler(log)))
	stdlog.SetFlags(0)
	stdlog.SetOutput(Standard(log).Writer())
}

// Standard returns a log for net/http. Whoever can connect can make it write, so it is rationed.
func Standard(log zerolog.Logger) *stdlog.Logger {
	return stdlog.New(lines{log.Sample(&zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second})}, "", 0)
}

type lines struct{ log zerolog.Logger }

func (l lines) Write(line []byte) (int, error) {
	message, level := strings.TrimSpace(string(line)), zerolog.WarnLevel
	if strings.Contains(message, "TLS handshake error") && (strings.HasSuffix(message, "EOF") || strings.HasSuffix(message, "reset by peer")) {
		level = zerolog.DebugLevel // every TCP probe does this
	}
	l.log.WithLevel(level).Msg(message)
	return len(line), nil
}
