//! Quantities as users write them: `8Gi`, `500m`, or a bare number.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Unlike `IntOrString`, it holds a number of bytes above 2 GiB.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    Number(u64),
    Text(String),
}

impl Quantity {
    /// Rounded down; `None` if it is no quantity.
    pub fn bytes(&self) -> Option<u64> {
        let text = self.to_string();
        let split = text
            .find(|c: char| c.is_ascii_alphabetic())
            .unwrap_or(text.len());
        let (number, suffix) = text.split_at(split);
        let power = |units: &[&str]| Some(units.iter().position(|it| *it == suffix)? as i32);
        let scale = match (
            power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
            power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]),
        ) {
            (Some(power), _) => 1024_f64.powi(power),
            (None, Some(power)) => 1000_f64.powi(power - 3),
            (None, None) => 10_f64.powi(suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        };
        // Two spellings of one quantity may differ by a rounding error.
        Some((number.parse::<f64>().ok()? * scale + 0.01) as u64)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Quantity::Number(number) => number.fmt(f),
            Quantity::Text(text) => text.fmt(f),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // A field of a custom resource cannot take both strings and fractions. See `crd::no_number`.
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "anyOf": [{"enum": ["a quantity such as 500m, or a fraction in quotes"]}, {"multipleOf": 1}],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_its_bytes() {
        let bytes = |text: &str| Quantity::Text(text.into()).bytes();
        assert_eq!(bytes("1.5Gi"), Some(3 << 29));
        for text in ["8.2G", "8200M", "82e8", "8200000000", "8200000000000m"] {
            assert_eq!(bytes(text), Some(8_200_000_000), "{text}");
        }
        assert_eq!(bytes("lots"), None);
    }
}
