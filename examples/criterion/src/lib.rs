/// The longest word of `text`, or the last of several that are equally long.
pub fn longest(text: &str) -> Option<&str> {
    text.split_whitespace().max_by_key(|word| word.len())
}
