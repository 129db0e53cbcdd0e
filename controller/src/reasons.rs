//! Declares the words that a status gives as its reason.

/// An enum `Reason` whose variants are written as they are named. One after a `;` carries its word.
macro_rules! reasons {
    ($($name:ident)* $(; $(#[$about:meta])* $other:ident)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($name,)*
            $($(#[$about])* $other(&'static str),)?
        }

        impl Reason {
            pub const ALL: &[Reason] = &[$(Reason::$name,)*];

            pub fn word(self) -> &'static str {
                match self {
                    $(Reason::$name => stringify!($name),)*
                    $(Reason::$other(word) => word,)?
                }
            }

            pub fn from_word(word: &str) -> Option<Reason> {
                Reason::ALL.iter().copied().find(|it| it.word() == word)
            }
        }
    };
}

pub(crate) use reasons;
