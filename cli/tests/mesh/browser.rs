//! Headless Chromium, driven over its DevTools pipe with real mouse and key events.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::wait_until;

pub struct Browser {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    session: Option<String>,
    calls: u64,
    /// Exceptions that the page did not catch.
    pub errors: Vec<String>,
    /// The address of everything that the page has fetched.
    pub requests: Vec<String>,
    _profile: TempDir,
}

impl Browser {
    pub fn open(address: &str) -> Browser {
        let program = std::env::var("MESH_TEST_CHROMIUM").unwrap_or("chromium".into());
        let profile = TempDir::new().unwrap();
        // The pipe is descriptors 3 and 4.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh", &program])
            .args([
                "--headless",
                "--no-sandbox",
                "--disable-gpu",
                "--remote-debugging-pipe",
                "--window-size=1440,900",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-dev-shm-usage",
            ])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let mut browser = Browser {
            child,
            input,
            output,
            session: None,
            calls: 0,
            errors: Vec::new(),
            requests: Vec::new(),
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = attached["sessionId"].as_str().map(String::from);
        browser.call("Runtime.enable", json!({}));
        browser.call("Network.enable", json!({}));
        browser.visit(address);
        browser
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        const ENDED: &str = "Chromium has ended; install it, or name it with MESH_TEST_CHROMIUM";
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": parameters});
        self.session.iter().for_each(|session| message["sessionId"] = json!(session));
        self.input.write_all(format!("{message}\0").as_bytes()).expect(ENDED);
        loop {
            let mut bytes = Vec::new();
            self.output.read_until(0, &mut bytes).unwrap();
            bytes.pop().expect(ENDED);
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            match reply["method"].as_str() {
                Some("Runtime.exceptionThrown") => self.errors.push(reply["params"].to_string()),
                Some("Network.requestWillBeSent") => {
                    self.requests.extend(reply["params"]["request"]["url"].as_str().map(String::from))
                }
                None if reply["id"] == self.calls => return reply["result"].take(),
                _ => {}
            }
        }
    }

    pub fn visit(&mut self, address: &str) {
        self.call("Page.navigate", json!({"url": address}));
    }

    pub fn evaluate(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))["result"]["value"]
            .take()
    }

    /// Waits for an element that matches `selector` and holds `text`, and gives its box.
    pub fn see(&mut self, selector: &str, text: &str) -> [f64; 4] {
        let script = format!(
            "(() => {{
                const found = [...document.querySelectorAll({})].find((one) => one.checkVisibility() && one.textContent.includes({}));
                found?.scrollIntoView({{block: 'nearest'}});
                const box = found?.getBoundingClientRect();
                return box && [box.x, box.y, box.width, box.height];
            }})()",
            json!(selector),
            json!(text)
        );
        let mut found = None;
        wait_until(&format!("the page shows `{text}` in `{selector}`"), || {
            found = serde_json::from_value(self.evaluate(&script)).ok();
            assert_eq!(self.errors, [""; 0]);
            found.is_some()
        });
        found.unwrap()
    }

    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.evaluate(&format!(
            "[...document.querySelectorAll({})].map((one) => one.textContent)",
            json!(selector)
        )))
        .unwrap()
    }

    pub fn click(&mut self, selector: &str, text: &str) {
        let [x, y, width, height] = self.see(selector, text);
        let middle = (x + width / 2.0, y + height / 2.0);
        self.drag(middle, middle);
    }

    pub fn drag(&mut self, from: (f64, f64), to: (f64, f64)) {
        for (kind, (x, y)) in [("mousePressed", from), ("mouseMoved", to), ("mouseReleased", to)] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}),
            );
        }
    }

    /// Presses keys such as `ArrowLeft`, `Shift+ArrowLeft`, `Enter` or `a`.
    pub fn press(&mut self, keys: &[&str]) {
        for chord in keys {
            let (key, modifiers) = chord.strip_prefix("Shift+").map_or((*chord, 0), |key| (key, 8));
            let text = if key == "Enter" {
                "\r"
            } else if key.len() == 1 {
                key
            } else {
                ""
            };
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": "keyDown", "key": key, "text": text, "modifiers": modifiers}),
            );
            self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}));
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Asked this way, it takes its helper processes with it.
        _ = self.input.write_all(b"{\"id\": 0, \"method\": \"Browser.close\"}\0");
        _ = std::io::copy(&mut self.output, &mut std::io::sink());
        _ = self.child.wait();
    }
}
