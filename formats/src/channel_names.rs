//! Tells from their names whether three channels are colours or dyes.

/// Whether the names are red, green and blue in that order, or their initials.
pub fn are_rgb(names: &[String]) -> bool {
    let is_colour = |(name, colour): (&String, &str)| {
        [colour, &colour[..1]].iter().any(|own| name.trim().eq_ignore_ascii_case(own))
    };
    names.len() == 3 && names.iter().zip(["red", "green", "blue"]).all(is_colour)
}

/// Whether every name is empty, or is one that writers make up, such as `Channel 0`.
pub fn are_placeholders(names: &[String]) -> bool {
    names.iter().all(|name| {
        let letters: String = name.chars().filter(|letter| letter.is_alphabetic()).collect();
        ["", "c", "ch", "channel"].contains(&&*letters.to_lowercase())
    })
}
