package bed

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// Tool returns the path of a program, which it first fetches if need be.
func Tool(t T, tool assets.Tool) string {
	t.Helper()
	path, err := assets.Path(t.Context(), tool)
	Check(t, err)
	return path
}

// Process is a running program.
type Process struct {
	t       T
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start runs a command until t ends. What it prints is its log, unless cmd sends that elsewhere.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := start(t, cmd)
	p.showLogOnFailure(t)
	return p
}

func start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, logPath: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(p.logPath)
	Check(t, err)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	cmd.SysProcAttr = childAttributes()
	cmd.WaitDelay = time.Second

	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // The outcome is in ProcessState.
		}
	}()
	Check(t, <-started)
	t.Cleanup(p.Kill)
	return p
}

// Pid returns the process ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal sends a signal and does not wait.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	Check(p.t, p.cmd.Process.Signal(signal))
}

// Kill ends the process and its children at once.
func (p *Process) Kill() {
	if p.Running() {
		_ = syscall.Kill(-p.Pid(), syscall.SIGKILL) // It may have exited since.
	}
	<-p.exited
}

// Wait waits for the process to exit and returns its exit code, which is -1 after a fatal signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%s is still running after %v", p.name(), Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Log returns what the process has printed so far.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// WaitLog waits for a whole line of the log that holds the text, and returns it.
func (p *Process) WaitLog(text string) (found string) {
	p.t.Helper()
	p.WaitUntil(func() error {
		for line := range strings.Lines(p.Log()) {
			if strings.Contains(line, text) && strings.HasSuffix(line, "\n") {
				found = strings.TrimSpace(line)
				return nil
			}
		}
		return fmt.Errorf("%s has not logged %q", p.name(), text)
	})
	return found
}

// WaitUntil is Eventually, but gives up when the process exits.
func (p *Process) WaitUntil(check func() error) {
	p.t.Helper()
	// Starting takes CPU, which other tests may be using.
	Within(p.t, 3*Patience, func() error {
		p.t.Helper()
		running := p.Running()
		err := check()
		if err != nil && !running {
			p.t.Fatalf("%v: %s ended (%v):\n%s", err, p.name(), p.cmd.ProcessState, lastLines(p.Log(), 10))
		}
		return err
	})
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

func (p *Process) showLogOnFailure(t T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("end of the log of %s:\n%s", p.name(), lastLines(p.Log(), logLinesShown(p.name())))
		}
	})
}

// logLinesShown keeps the control plane's long lines from burying those of the program under test.
func logLinesShown(program string) int {
	if tool := assets.Tool(program); tool == assets.APIServer || tool == assets.Etcd {
		return 5
	}
	return 60
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

// Result is the outcome of a command.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a command to its end. Any exit code is fine.
func Run(t T, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	code := start(t, cmd).Wait()
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: code}
}

// Output runs a command that must succeed, and returns its standard output.
func Output(t T, cmd *exec.Cmd) string {
	t.Helper()
	result := Run(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%s: exit code %d\n%s%s", cmd, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// isolated returns a command that can't find the user's own clusters or state.
func isolated(home, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "HOME="+home, "XDG_STATE_HOME=", "XDG_CONFIG_HOME=", "KUBERNETES_SERVICE_HOST=",
		"KUBECONFIG="+filepath.Join(home, "no-kubeconfig"), "GORACE=atexit_sleep_ms=0")
	return cmd
}

// WriteFile writes a file in a new temporary directory and returns its path.
func WriteFile(t T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, content, 0o600))
	return path
}

// FreeAddress returns a loopback host:port that stays t's own even while nothing listens on it.
// The port is below those that the kernel hands out, and a UDP socket on it warns other tests off.
func FreeAddress(t T) string {
	t.Helper()
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", 15000+rand.IntN(15000))
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { claim.Close() })
		if canListen(address) {
			return address
		}
	}
	Check(t, errors.New("found no free port on loopback"))
	return ""
}

func canListen(address string) bool {
	// A process that is forked meanwhile would hold a copy of the listener until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}
