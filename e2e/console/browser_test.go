//go:build browser

// Package console_test follows the console's main journeys in Chromium. It needs chromedriver on the PATH.
package console_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
)

// WebDriver's codes for keys.
const (
	tab       = "\ue004"
	enter     = "\ue007"
	escape    = "\ue00c"
	selectAll = "\ue009a\ue000"
)

var screenshots = flag.String("screenshots", "", "a directory in which to save pictures of the pages")

type object = map[string]any

// A browser is one tab, driven by the WebDriver protocol.
type browser struct {
	*testing.T
	session string // its URL
	console string // the URL of the console's page
	opened  func() // is called after each open
}

// browse is browseAt for an agent's API. A trio is reached over HTTPS, and loses its leader once the first page is open.
func browse(t *testing.T, agent agenttest.API) *browser {
	b := browseAt(t, originOf(agent))
	b.opened = func() { loseLeader(agent) }
	return b
}

// browseAt starts Chromium. When the test ends, it checks that the pages had no fault, asked
// only that origin, and put no token in a URL.
func browseAt(t *testing.T, origin string) *browser {
	port := agenttest.ReservePorts(t).HTTP
	driver := exec.Command("chromedriver", fmt.Sprint("--port=", port))
	if err := driver.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = driver.Process.Kill()
		_ = driver.Wait()
	})
	agenttest.Eventually(t, "chromedriver", func() bool {
		conn, err := net.Dial("tcp", agenttest.Loopback(port))
		return err == nil && conn.Close() == nil
	})
	args := strings.Fields(`--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
		--disable-component-update --disable-sync --hide-scrollbars --window-size=1280,900`)
	args = append(args, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	b := &browser{T: t, session: "http://" + agenttest.Loopback(port) + "/session", console: origin + "/ui/", opened: func() {}}
	var started struct{ SessionID string }
	b.must("POST", "", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions":      object{"args": args},
		"goog:loggingPrefs":       object{"browser": "SEVERE", "performance": "ALL"},
		"unhandledPromptBehavior": "ignore",
		"acceptInsecureCerts":     true, // the test made them
	}}}, &started)
	b.session += "/" + started.SessionID
	t.Cleanup(func() {
		defer b.must("DELETE", "", object{}, nil)
		b.audit(origin)
	})
	return b
}

// command returns an error for what may pass, such as an element that is not there yet.
func (b *browser) command(method, path string, body, result any) error {
	b.Helper()
	content, _ := json.Marshal(body)
	request, _ := http.NewRequest(method, b.session+path, strings.NewReader(string(content))) // it also runs once the test's context has ended
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		b.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		var failure struct{ Value struct{ Message string } }
		_ = json.NewDecoder(response.Body).Decode(&failure)
		return fmt.Errorf("%s %s: %s", method, path, failure.Value.Message)
	}
	return json.NewDecoder(response.Body).Decode(&struct{ Value any }{result})
}

func (b *browser) must(method, path string, body, result any) {
	b.Helper()
	if err := b.command(method, path, body, result); err != nil {
		b.Fatal(err)
	}
}

func (b *browser) audit(origin string) {
	var entries []struct{ Source, Message string }
	b.must("POST", "/se/log", object{"type": "browser"}, &entries)
	for _, entry := range entries {
		if entry.Source != "network" { // refusals are logged there
			b.Errorf("the page logged: %s", entry.Message)
		}
	}
	b.must("POST", "/se/log", object{"type": "performance"}, &entries)
	requests := 0
	for _, entry := range entries {
		var event struct {
			Message struct {
				Params struct {
					DocumentURL string
					Request     struct {
						URL, URLFragment string
						Headers          map[string]string
					}
				}
			}
		}
		_ = json.Unmarshal([]byte(entry.Message), &event)
		params := event.Message.Params
		if !strings.HasPrefix(params.DocumentURL, b.console) {
			continue
		}
		requests++
		url := params.Request.URL + params.Request.URLFragment + " " + params.DocumentURL
		secret, hasToken := strings.CutPrefix(params.Request.Headers["Authorization"], "Bearer ")
		if !strings.HasPrefix(url, origin+"/") || hasToken && strings.Contains(url, secret) {
			b.Errorf("the page asked for %s", url)
		}
	}
	if requests == 0 {
		b.Error("Chromium recorded no request")
	}
}

// until repeats a step for as long as it fails. Its limit only keeps a broken test from hanging.
func (b *browser) until(step func() error) {
	b.Helper()
	for deadline := time.Now().Add(60 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		if err := step(); err == nil {
			return
		} else if time.Now().After(deadline) {
			b.Fatalf("%v\nThe page says: %q", err, b.text("main"))
		}
	}
}

func eval[T any](b *browser, script string, args ...any) (result T) {
	b.Helper()
	b.must("POST", "/execute/sync", object{"script": script, "args": append([]any{}, args...)}, &result)
	return result
}

// text returns what the elements show, and what is typed in them.
func (b *browser) text(selector string) string {
	b.Helper()
	return eval[string](b, `return [...document.querySelectorAll(arguments[0])].map(e => e.matches('input, textarea, select') ? e.value : e.innerText ?? e.textContent).join('\n')`, selector)
}

func panel(title string) string { return fmt.Sprintf("section[aria-label=%q]", title) }

// sees waits until the elements hold every fragment, and none of those that start with "!".
func (b *browser) sees(selector string, fragments ...string) {
	b.Helper()
	b.until(func() error {
		if err := holds(b.text(selector), fragments); err != nil {
			return fmt.Errorf("%s: %w", selector, err)
		}
		return nil
	})
}

func holds(text string, fragments []string) error {
	for _, fragment := range fragments {
		if unwanted, absent := strings.CutPrefix(fragment, "!"); strings.Contains(text, unwanted) == absent {
			return fmt.Errorf("want %q in %q", fragment, text)
		}
	}
	return nil
}

func (b *browser) open(address string) {
	b.Helper()
	b.must("POST", "/url", object{"url": b.console + "#/" + address}, nil)
	b.opened()
}

func (b *browser) act(xpath, action string, body object) {
	b.Helper()
	b.until(func() error {
		var element struct {
			ID string `json:"element-6066-11e4-a52e-4f735466cecf"`
		}
		if err := b.command("POST", "/element", object{"using": "xpath", "value": xpath}, &element); err != nil {
			return err
		}
		return b.command("POST", "/element/"+element.ID+"/"+action, body, nil)
	})
}

// click presses the first link, enabled button or tick that has that label.
func (b *browser) click(label string) {
	b.Helper()
	b.act(fmt.Sprintf(`//*[self::a or self::button or self::label or self::summary][not(@disabled)][ancestor::dialog or not(//dialog)][normalize-space()='%s' or @aria-label='%[1]s']`, label), "click", object{})
}

// fill types over what the field with that label holds.
func (b *browser) fill(label, text string) {
	b.Helper()
	b.act(fmt.Sprintf(`//*[self::input or self::textarea][ancestor::label/span='%s' or @aria-label='%[1]s']`, label), "value", object{"text": selectAll + text})
}

// press sends keys to whatever has the focus.
func (b *browser) press(keys string) {
	b.Helper()
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	b.must("POST", "/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": actions}}}, nil)
}

// confirm waits for a dialog that holds the fragments, and presses its button with that label.
func (b *browser) confirm(label string, fragments ...string) {
	b.Helper()
	b.sees("dialog[open]", fragments...)
	b.act(fmt.Sprintf(`//dialog[@open]//button[not(@aria-disabled='true')][normalize-space()='%s']`, label), "click", object{})
}

// devTools sends a command of Chromium's DevTools protocol.
func (b *browser) devTools(command string, params object, result any) {
	b.Helper()
	b.must("POST", "/goog/cdp/execute", object{"cmd": command, "params": params}, result)
}

// resize sets the width of the window, in CSS pixels.
func (b *browser) resize(width int) {
	b.Helper()
	b.devTools("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// screenshot saves a picture of the whole page, if the tests run with -screenshots.
func (b *browser) screenshot(name string) {
	b.Helper()
	if *screenshots == "" {
		return
	}
	var picture struct{ Data []byte }
	b.devTools("Page.captureScreenshot", object{"captureBeyondViewport": b.text("dialog[open]") == ""}, &picture)
	if err := os.WriteFile(filepath.Join(*screenshots, name+".png"), picture.Data, 0o600); err != nil {
		b.Fatal(err)
	}
}

// answer waits for the browser's own question that holds a fragment, and replies "accept" or "dismiss".
func (b *browser) answer(fragment, reply string) {
	b.Helper()
	var question string
	b.until(func() error { return b.command("GET", "/alert/text", object{}, &question) })
	if b.must("POST", "/alert/"+reply, object{}, nil); !strings.Contains(question, fragment) {
		b.Errorf("asked %q, want %q", question, fragment)
	}
}

func (b *browser) signIn(secret string) {
	b.Helper()
	b.open("sign-in")
	b.fill("SecretID", secret+enter)
	b.sees("h1", "Overview")
}

// put writes as Root.
func put(api agenttest.API, path string, body any) routetest.Response {
	api.T.Helper()
	return api.Do(root, "PUT", path, body).Want(http.StatusOK)
}
