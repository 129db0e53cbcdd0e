//! Which keys a command is about.

#[derive(Debug, Default, clap::Args)]
#[group(id = "selection")]
pub struct Selection {
    /// The keys that start with this.
    #[arg(long)]
    prefix: Option<String>,

    /// This one key.
    #[arg(long, conflicts_with_all = ["prefix", "kube_namespace"])]
    key: Option<String>,

    /// A kube-apiserver's keys for this namespace and all in it. --prefix is then its --etcd-prefix
    /// [default: /registry]
    #[arg(long, value_name = "NAME")]
    kube_namespace: Option<String>,
}

impl Selection {
    /// What all its keys start with.
    pub fn root(&self) -> &[u8] {
        let usual = self.kube_namespace.as_ref().map(|_| "/registry");
        let given = self.key.as_deref().or(self.prefix.as_deref());
        given.or(usual).unwrap_or_default().as_bytes()
    }

    pub fn has(&self, key: &[u8]) -> bool {
        let Some(rest) = key.strip_prefix(self.root()) else {
            return false;
        };
        match &self.kube_namespace {
            None => self.key.is_none() || rest.is_empty(),
            Some(wanted) => {
                let path = rest
                    .strip_prefix(b"/")
                    .or(self.root().ends_with(b"/").then_some(rest));
                path.and_then(namespace_of) == Some(wanted.as_bytes())
            }
        }
    }
}

/// An object is at `RESOURCE/NAMESPACE/NAME`. An API group outside the core, which always has a dot,
/// comes before that, and so does `services` for Services and Endpoints.
fn namespace_of(path: &[u8]) -> Option<&[u8]> {
    let is_group = |part: &[u8]| part.contains(&b'.') || part == b"services";
    match Vec::from_iter(path.split(|it| *it == b'/'))[..] {
        [b"namespaces", name] => Some(name),
        [resource, namespace, _] if !is_group(resource) => Some(namespace),
        [group, _, namespace, _] if is_group(group) => Some(namespace),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_has_its_own_objects_and_none_that_merely_share_its_name() {
        let selection = |prefix: Option<&str>| Selection {
            prefix: prefix.map(str::to_owned),
            key: None,
            kube_namespace: Some("shop".into()),
        };
        for (path, is_in) in [
            ("namespaces/shop", true),
            ("configmaps/shop/a", true),
            ("services/specs/shop/a", true),
            ("example.com/widgets/shop/a", true),
            ("namespaces/shop2", false),
            ("configmaps/other/shop", false),
            ("clusterroles/shop", false),
            ("shop/other/a", false),
            ("example.com/shop/a", false),
            ("example.com/shop/other/a", false),
        ] {
            for (prefix, root) in [(None, "/registry"), (Some("/t"), "/t"), (Some("/t/"), "/t")] {
                let key = format!("{root}/{path}");
                assert_eq!(selection(prefix).has(key.as_bytes()), is_in, "{key}");
            }
        }
        assert!(!selection(Some("/t")).has(b"/t2/shop/a"));
    }
}
