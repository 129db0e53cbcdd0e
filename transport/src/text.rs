//! Files of text as editors save them.

use std::borrow::Cow;

/// UTF-8, or what a byte order mark says, without that mark. `None` if it is neither.
pub fn text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    (!has_errors).then_some(text)
}
