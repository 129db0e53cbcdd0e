//! One flag's value: what etcd's parsers take, and what a user means by a value that they do not.

use api::Quantity;
use api::duration::{for_go, seconds};

/// Those of Go's crypto/tls, and two older spellings that etcd keeps.
const CIPHER_SUITES: &[&str] = &[
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA",
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_RSA_WITH_RC4_128_SHA",
];
const DURATION: &str = "a duration such as 500ms, 1h30m or 7d";

/// The text for etcd, or what completes "config.NAME". `kind` is the type in the table of flags.
///
/// A text that etcd takes is returned as it is, since another spelling would restart the members.
pub fn for_etcd(name: &str, kind: &str, text: &str) -> Result<String, String> {
    if text.contains('\0') {
        return Err("has a NUL character in it".into());
    }
    let (kind, choices) = kind.split_once(':').unwrap_or((kind, ""));
    let choices: Vec<_> = choices.split('|').collect();
    let trimmed = text.trim();
    let (found, wanted) = match kind {
        "bool" => (spelt_boolean(text), "true or false".into()),
        "int" => return number(name, text, i64::MIN.into(), i64::MAX.into()),
        "uint" => return number(name, text, 0, u64::MAX.into()),
        "uint32" => return number(name, text, 0, u32::MAX.into()),
        "duration" => (for_go(trimmed), DURATION.into()),
        "retention" => (
            retention(trimmed),
            format!("a whole number of hours or revisions, or {DURATION}"),
        ),
        "choice" | "level" => {
            let choice = choices.iter().find(|it| it.eq_ignore_ascii_case(trimmed));
            // Only a log level may be in either case.
            let spelt = choice.map(|choice| if kind == "level" { trimmed } else { choice });
            (spelt.map(String::from), listed(&choices))
        }
        "gates" => return feature_gates(text, &choices),
        "ciphers" => return cipher_suites(text),
        "origins" => (
            origins(text),
            "* or a list of URLs that have a port and no path, such as https://example.com:443"
                .into(),
        ),
        _ => return Ok(text.into()),
    };
    found.ok_or_else(|| format!("must be {wanted}, not {text:?}"))
}

fn listed(choices: &[&str]) -> String {
    match choices.strip_suffix(&[""]).unwrap_or(choices) {
        [first @ .., last] if !first.is_empty() => format!("{} or {last}", first.join(", ")),
        only => only.concat(),
    }
}

/// As Go's `strconv.ParseBool`.
pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn spelt_boolean(text: &str) -> Option<String> {
    if boolean(text).is_some() {
        return Some(text.into());
    }
    let meant = match text.trim().to_lowercase().as_str() {
        "yes" | "on" => true,
        "no" | "off" => false,
        other => boolean(other)?,
    };
    Some(meant.to_string())
}

/// As Go's `strconv.ParseInt` with base 0, which takes prefixes and underscores.
pub fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let lower = unsigned.to_ascii_lowercase();
    let (radix, digits) = match lower.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        Some(_) if lower.starts_with('0') => (8, &*lower),
        _ => (10, &*lower),
    };
    if lower.starts_with('_')
        || lower.ends_with('_')
        || lower.contains("__")
        || digits.contains('+')
    {
        return None;
    }
    let size = i128::from(u64::from_str_radix(&digits.replace('_', ""), radix).ok()?);
    Some(if text.starts_with('-') { -size } else { size })
}

/// A whole number as Helm and JSON write a large one: `8.589934592e+09`.
fn whole_float(text: &str) -> Option<i128> {
    let float: f64 = text.parse().ok()?;
    (float.fract() == 0.0).then_some(float as i128)
}

fn quantity(text: &str) -> Option<i128> {
    // To Kubernetes, 500m is half a byte.
    if !text.starts_with(|c: char| c.is_ascii_digit()) || !text.ends_with(|c| "ikMGTPE".contains(c))
    {
        return None;
    }
    Some(Quantity::Text(text.replace(' ', "")).bytes()?.into())
}

fn number(name: &str, text: &str, least: i128, most: i128) -> Result<String, String> {
    let fits = |number: &i128| (least..=most).contains(number);
    // An unsigned flag takes no sign at all.
    let has_stray_sign = least == 0 && text.starts_with(['+', '-']);
    if integer(text).as_ref().is_some_and(fits) && !has_stray_sign {
        return Ok(text.into());
    }
    let (trimmed, is_size) = (text.trim(), name.ends_with("-bytes"));
    let meant = (integer(trimmed).or_else(|| whole_float(trimmed)))
        .or_else(|| quantity(trimmed).filter(|_| is_size));
    let wanted = match (meant, name) {
        (Some(number), _) if fits(&number) => return Ok(number.to_string()),
        (Some(number), _) if number < least => format!("at least {least}"),
        (Some(_), _) => format!("at most {most}"),
        (None, "heartbeat-interval" | "election-timeout") => {
            "a whole number of milliseconds".into()
        }
        (None, "auth-token-ttl") => "a whole number of seconds".into(),
        (None, _) if is_size => "a number of bytes, or a quantity such as 8Gi or 500M".into(),
        (None, _) => "a whole number".into(),
    };
    Err(format!("must be {wanted}, not {text:?}"))
}

fn retention(text: &str) -> Option<String> {
    // etcd divides by a tenth of the period in nanoseconds.
    if text.is_empty()
        || text.parse::<i64>().is_ok_and(|count| count >= 0)
        || seconds(text).is_some_and(|period| period == 0.0 || period >= 1e-8)
    {
        return Some(text.into());
    }
    let Some(count) = whole_float(text) else {
        return for_go(text).filter(|it| seconds(it).is_some_and(|period| period >= 1e-8));
    };
    let count = i64::try_from(count).ok()?;
    (count >= 0).then(|| count.to_string())
}

/// Each gate's name and its value as written.
pub fn gates(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
    pairs.map(|pair| {
        let (gate, value) = pair.split_once('=').unwrap_or((pair, ""));
        (gate.trim(), value.trim())
    })
}

fn feature_gates(text: &str, known: &[&str]) -> Result<String, String> {
    let mut is_taken = text
        .split(',')
        .all(|pair| pair.is_empty() || pair.contains('='));
    let mut tidy = Vec::new();
    for (gate, value) in gates(text) {
        if !known.contains(&gate) {
            return Err(format!("has {gate:?}, which is none of {}", listed(known)));
        }
        let spelt =
            spelt_boolean(value).ok_or_else(|| format!("must have {gate}=true or {gate}=false"))?;
        is_taken &= spelt == value;
        tidy.push(format!("{gate}={spelt}"));
    }
    Ok(if is_taken {
        text.into()
    } else {
        tidy.join(",")
    })
}

fn cipher_suites(text: &str) -> Result<String, String> {
    let suites = text.split(',').map(str::trim).filter(|it| !it.is_empty());
    let suites: Vec<_> = suites.collect();
    match suites.iter().find(|it| !CIPHER_SUITES.contains(it)) {
        Some(unknown) => Err(format!(
            "has {unknown:?}, which is not the name of a cipher suite in Go's crypto/tls"
        )),
        None if suites.is_empty() => Err("is empty; remove it".into()),
        None => Ok(suites.join(",")),
    }
}

fn origins(text: &str) -> Option<String> {
    let is_origin = |url: &str| {
        url.trim().parse::<axum::http::Uri>().is_ok_and(|uri| {
            // The parser gives the path / also where there is none.
            let is_bare = url.matches('/').count() == 2;
            match uri.scheme_str() {
                Some("http" | "https") => uri.port().is_some() && is_bare,
                other => matches!(other, Some("unix" | "unixs")),
            }
        })
    };
    match text.trim() {
        "*" => Some("*".into()),
        _ => text.split(',').all(is_origin).then(|| text.into()),
    }
}
