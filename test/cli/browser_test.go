package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// browser is one tab of headless Chromium, driven by its DevTools protocol over a pipe.
type browser struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	lastID   int
	session  string
	// complaints are the page's exceptions and the browser's errors, such as a refusal by the content security policy.
	complaints []string
}

func startBrowser(t *testing.T) *browser {
	home := t.TempDir()
	cmd := exec.Command(bed.Tool(t, assets.Chromium), "--headless", "--remote-debugging-pipe", "--user-data-dir="+home,
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it won't start as root otherwise
	}
	theirInput, commands, err := os.Pipe()
	bed.Check(t, err)
	replies, theirOutput, err := os.Pipe()
	bed.Check(t, err)
	cmd.ExtraFiles = []*os.File{theirInput, theirOutput}
	process := bed.Start(t, cmd)
	theirInput.Close()
	theirOutput.Close()
	t.Cleanup(func() {
		commands.Close() // which makes it exit, and let go of its profile
		process.Wait()
		replies.Close()
	})

	b := &browser{t: t, commands: commands, pipe: replies, replies: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", bed.Map{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", bed.Map{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	b.call("Log.enable", bed.Map{}, nil)
	b.call("Runtime.enable", bed.Map{}, nil)
	return b
}

func (b *browser) call(method string, params bed.Map, result any) {
	b.t.Helper()
	b.lastID++
	command := bed.Map{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	encoded, err := json.Marshal(command)
	bed.Check(b.t, err)
	_, err = b.commands.Write(append(encoded, 0))
	bed.Check(b.t, err)
	bed.Check(b.t, b.pipe.SetReadDeadline(time.Now().Add(bed.Patience)))
	for {
		line, err := b.replies.ReadBytes(0)
		bed.Check(b.t, err)
		var reply struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		bed.Check(b.t, json.Unmarshal(line[:len(line)-1], &reply))
		switch {
		case reply.Method == "Runtime.exceptionThrown" || reply.Method == "Log.entryAdded":
			b.complaints = append(b.complaints, string(reply.Params))
		case reply.ID != b.lastID:
		case reply.Error != nil:
			b.t.Fatalf("%s: %s", method, reply.Error)
		case result == nil:
			return
		default:
			bed.Check(b.t, json.Unmarshal(reply.Result, result))
			return
		}
	}
}

// open returns once the old page is gone.
func (b *browser) open(url string) {
	b.t.Helper()
	b.eval("window.isOld = true")
	b.call("Page.navigate", bed.Map{"url": url}, nil)
	b.wait(`!window.isOld && document.readyState === "complete"`)
}

// run is a subtest that has the browser to itself.
func (b *browser) run(name string, test func(t *testing.T)) {
	parent := b.t
	defer func() { b.t = parent }()
	parent.Run(name, func(t *testing.T) {
		b.t, b.complaints = t, nil
		test(t)
		for _, complaint := range b.complaints {
			if !strings.Contains(complaint, `"source":"network"`) { // as when a test stops a proxy
				t.Errorf("the browser complained: %s", complaint)
			}
		}
	})
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride",
		bed.Map{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// click uses the mouse, so the element must be where a user could hit it.
func (b *browser) click(selector string) {
	b.t.Helper()
	var at struct{ X, Y float64 }
	bed.Check(b.t, json.Unmarshal([]byte(b.eval(fmt.Sprintf(`(node => {
		node.scrollIntoView({block: "center"});
		const box = node.getClientRects()[0];
		return JSON.stringify({x: box.x + box.width / 2, y: box.y + box.height / 2});
	})(document.querySelector(%q))`, selector))), &at))
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent",
			bed.Map{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1}, nil)
	}
}

// typeFilter types over what the filter holds.
func (b *browser) typeFilter(text string) {
	b.t.Helper()
	b.eval("(input => { input.focus(); input.select(); })(document.querySelector('#filter'))")
	b.call("Input.insertText", bed.Map{"text": text}, nil)
}

// eval returns the value of a JavaScript expression, as text.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", bed.Map{
		"expression": "Promise.resolve(" + expression + ").then(String)", "returnByValue": true, "awaitPromise": true,
	}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

// expect fails the test unless an expression has this value now.
func (b *browser) expect(expression, want string) {
	b.t.Helper()
	if got := b.eval(expression); got != want {
		b.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

func (b *browser) wait(condition string) {
	b.t.Helper()
	bed.WaitFor(b.t, condition, "true", func() string { return b.eval(condition) })
}

// text is what the element that a selector finds shows, on one line.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return strings.Join(strings.Fields(b.eval(fmt.Sprintf("document.querySelector(%q)?.innerText", selector))), " ")
}

// waitText waits until the element that a selector finds shows the text. It returns all that the element shows.
func (b *browser) waitText(selector, want string) (shown string) {
	b.t.Helper()
	bed.Eventually(b.t, func() error {
		shown = b.text(selector)
		if !strings.Contains(shown, want) {
			return fmt.Errorf("%s shows %q, without %q; complaints: %s", selector, shown, want, b.complaints)
		}
		return nil
	})
	return shown
}
