//! Takes out of objects and logs what a user may have put a secret into.

use std::collections::BTreeSet;

use serde_json::Value;

const HIDDEN: &str = "REDACTED";
/// The members' containers, the Jobs' and the controller's.
pub const OUR_CONTAINERS: [&str; 4] = ["etcd", "install-launcher", "launcher", "controller"];
/// Their values are paths and an image, which logs and other fields need to name.
const OUR_VARIABLES: [&str; 5] = [
    "ETCDCTL_CACERT",
    "ETCDCTL_CERT",
    "ETCDCTL_KEY",
    "ETCDCTL_ENDPOINTS",
    "LAUNCHER_IMAGE",
];
/// A shorter value would be found all over a log.
const SHORTEST: usize = 8;

#[derive(Default)]
pub struct Redactor {
    /// Also taken out of logs, events and messages, which may quote them.
    found: BTreeSet<String>,
    /// How the lines of sidecars' last words begin. A status quotes them, perhaps cut short.
    openings: BTreeSet<String>,
}

fn is_sensitive(name: &str) -> bool {
    ["password", "secret", "token"]
        .iter()
        .any(|word| name.contains(word))
}

/// The other annotations are somebody else's, or copies of whole objects.
fn is_harmless_annotation(key: &str) -> bool {
    let (domain, name) = key.split_once('/').unwrap_or_default();
    let is_known = domain == "etcdlauncher.io" || domain.ends_with(".kubernetes.io");
    is_known && !["last-applied-configuration", "template"].contains(&name)
}

fn is_ours(container: &Value) -> bool {
    OUR_CONTAINERS.iter().any(|name| container["name"] == *name)
}

/// An event that may hold the command or the output of a hook, or of a sidecar or its probe.
fn quotes_a_command(event: &Value) -> bool {
    let Some(part) = event["involvedObject"]["fieldPath"].as_str() else {
        return false;
    };
    let is_ours = OUR_CONTAINERS
        .iter()
        .any(|name| part.ends_with(&format!("{{{name}}}")));
    let is_hook = event["reason"]
        .as_str()
        .is_some_and(|it| it.ends_with("Hook"));
    is_hook || (!is_ours && event["type"] == "Warning")
}

fn items(value: &mut Value) -> impl Iterator<Item = &mut Value> {
    value.as_array_mut().into_iter().flatten()
}

fn fields(value: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    value.as_object_mut().into_iter().flatten()
}

impl Redactor {
    pub fn object(&mut self, object: &mut Value) {
        if quotes_a_command(object) {
            object["message"] = HIDDEN.into();
        }
        for (key, value) in fields(object) {
            match key.as_str() {
                "env" | "httpHeaders" => {
                    for entry in items(value) {
                        let is_ours = OUR_VARIABLES.iter().any(|name| entry["name"] == *name);
                        match entry.get_mut("value") {
                            Some(literal) if is_ours => *literal = HIDDEN.into(),
                            Some(literal) => self.hide(literal),
                            None => {}
                        }
                    }
                }
                "annotations" => {
                    for (_, text) in fields(value).filter(|it| !is_harmless_annotation(it.0)) {
                        *text = HIDDEN.into();
                    }
                }
                "config" => {
                    for (_, text) in fields(value).filter(|it| is_sensitive(it.0)) {
                        self.hide(text);
                    }
                }
                "containers" | "initContainers" | "ephemeralContainers" => {
                    items(value).for_each(|container| self.container(container));
                }
                "containerStatuses" | "initContainerStatuses" | "ephemeralContainerStatuses" => {
                    items(value)
                        .filter(|it| !is_ours(it))
                        .for_each(|it| self.last_words(it));
                }
                "exec" => {
                    fields(value)
                        .flat_map(|(_, words)| items(words))
                        .for_each(|it| self.hide(it));
                }
                "httpGet" => {
                    if let Some(Value::String(path)) = value.get_mut("path")
                        && let Some(at) = path.find('?')
                    {
                        path.replace_range(at + 1.., HIDDEN);
                    }
                }
                "managedFields" => *value = HIDDEN.into(),
                _ => {}
            }
            self.object(value);
        }
        items(object).for_each(|item| self.object(item));
    }

    fn container(&mut self, container: &mut Value) {
        let is_ours = is_ours(container);
        let lines =
            fields(container).filter(|(key, _)| ["command", "args"].contains(&key.as_str()));
        for word in lines.flat_map(|(_, words)| items(words)) {
            match word.as_str().and_then(|it| it.split_once('=')) {
                _ if !is_ours => self.hide(word),
                Some((flag, _)) if is_sensitive(flag) => *word = format!("{flag}={HIDDEN}").into(),
                _ => {}
            }
        }
    }

    fn last_words(&mut self, status: &mut Value) {
        let states = fields(status).flat_map(|(_, state)| fields(state));
        for message in states.filter_map(|(_, state)| state.get_mut("message")) {
            let lines = message.as_str().unwrap_or_default().lines().map(str::trim);
            let long = lines.filter(|line| line.len() >= SHORTEST);
            self.openings
                .extend(long.map(|line| line.chars().take(3 * SHORTEST).collect::<String>()));
            *message = HIDDEN.into();
        }
    }

    fn hide(&mut self, value: &mut Value) {
        if let Some(text) = value.as_str().filter(|it| it.len() >= SHORTEST) {
            let escaped = Value::from(text).to_string();
            self.found.insert(escaped[1..escaped.len() - 1].into());
            self.found.insert(text.into());
        }
        *value = HIDDEN.into();
    }

    /// Call it after every object has been through [`Self::object`].
    pub fn text(&self, text: &str) -> String {
        let cut = |line: &str| match self.openings.iter().filter_map(|it| line.find(it)).min() {
            Some(at) => format!("{}{HIDDEN}", &line[..at]),
            None => line.to_owned(),
        };
        let text = text.split('\n').map(cut).collect::<Vec<_>>().join("\n");
        let mut found: Vec<_> = self.found.iter().collect();
        found.sort_by_key(|it| std::cmp::Reverse(it.len()));
        let text = (found.into_iter()).fold(text, |text, it| text.replace(it, HIDDEN));
        let mut parts = text.split("://");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |text, rest| text + "://" + &url(rest))
    }

    /// [`Self::text`] for every string, before YAML folds or escapes it.
    pub fn strings(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(all) => all.iter_mut().for_each(|it| self.strings(it)),
            Value::Object(all) => all.values_mut().for_each(|it| self.strings(it)),
            _ => {}
        }
    }
}

/// Drops the login and the query from the URL that the text starts with, after its scheme.
fn url(text: &str) -> String {
    let end = text.find(|c: char| c.is_whitespace() || "\"'\\".contains(c));
    let (url, rest) = text.split_at(end.unwrap_or(text.len()));
    let (url, query) = match url.split_once('?') {
        Some((url, _)) => (url, format!("?{HIDDEN}")),
        None => (url, String::new()),
    };
    let host = url.split('/').next().unwrap_or_default();
    match host.rfind('@') {
        Some(at) => format!("{HIDDEN}{}{query}{rest}", &url[at..]),
        None => format!("{url}{query}{rest}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_planted_secret_is_left_and_the_rest_is() {
        let etcd = json!({
            "name": "etcd",
            "args": ["--etcd-version=3.6.17", "--discovery-password=leak"],
            "env": [
                {"name": "A", "value": "leak"},
                {"name": "B", "valueFrom": {"secretKeyRef": {"name": "kept-name"}}},
            ],
            "lifecycle": {"preStop": {"exec": {"command": ["login", "leak"]}}},
            "livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": "leak"}]}},
        });
        let mut object = json!({
            "metadata": {"annotations": {
                "kubectl.kubernetes.io/last-applied-configuration": "leak",
                "etcdlauncher.io/template": "leak",
                "agent.example.com/checks": "leak",
                "etcdlauncher.io/version": "kept-version",
            }},
            "spec": {
                "config": {"discovery-password": "leak", "log-level": "kept-level"},
                "store": {"endpoint": "https://me:leak@kept.test/path?sig=leak"},
                "podTemplate": {"spec": {"containers": [etcd, {"name": "other", "args": ["leak"]}]}},
            },
        });
        let mut redactor = Redactor::default();
        redactor.object(&mut object);
        redactor.strings(&mut object);
        let text = object.to_string();
        assert!(!text.contains("leak"), "{text}");
        for kept in [
            "kept-name",
            "kept-version",
            "kept-level",
            "kept.test/path",
            "=3.6.17",
        ] {
            assert!(text.contains(kept), "{kept}: {text}");
        }
    }

    #[test]
    fn what_a_sidecar_or_a_hook_says_is_left_out() {
        let event = |container: &str, reason, message| {
            let about = json!({"fieldPath": format!("spec.containers{{{container}}}")});
            json!({"involvedObject": about, "type": "Warning", "reason": reason, "message": message})
        };
        let ended = json!({"terminated": {"message": "first\nthe sidecar cannot log in with leak and so on"}});
        let mut all = json!([
            {"containerStatuses": [{"name": "proxy", "state": ended, "lastState": ended}]},
            {"lastFatal": "the sidecar cannot log in with leak..."},
            {"httpGet": {"path": "/health?key=leak"}},
            event("etcd", "FailedPreStopHook", "[login leak] failed"),
            event("proxy", "Unhealthy", "leak"),
            event("etcd", "Unhealthy", "kept"),
        ]);
        let mut redactor = Redactor::default();
        redactor.object(&mut all);
        redactor.strings(&mut all);
        let text = all.to_string();
        assert!(!text.contains("leak") && text.contains("kept"), "{text}");
    }

    #[test]
    fn a_log_that_quotes_a_value_loses_it_too() {
        let mut redactor = Redactor::default();
        redactor.object(&mut json!({"env": [{"value": "open \"sesame\""}, {"value": "50"}]}));
        let log = r#"open "sesame" {"msg":"open \"sesame\""} 50 http://a:2379/x y@z"#;
        let expected = r#"REDACTED {"msg":"REDACTED"} 50 http://a:2379/x y@z"#;
        assert_eq!(redactor.text(log), expected);
    }
}
