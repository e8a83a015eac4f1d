//! Parsers for the values of flags, which accept times, durations and shares as people type them.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};

pub fn span(text: &str) -> Result<Duration, String> {
    // The text is put in lower case first, because humantime reads "5M" as five months.
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|error| format!("{error}; write it like 90s, 2h or 3d"))
}

/// A time with no offset is in UTC, as every time that `jetbox` prints is.
pub fn time(text: &str) -> Result<DateTime<Utc>, String> {
    let text = text.trim().to_uppercase();
    let (now, midnight) = (Utc::now(), |date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc());
    let ago =
        || now.checked_sub_signed(TimeDelta::from_std(span(text.strip_suffix("AGO").unwrap_or(&text)).ok()?).ok()?);
    let spaced = text.replace("UTC", "Z").replacen('T', " ", 1).replace('/', "-");
    let with_offset = || {
        let formats = ["%F %T%.f %#z", "%F %R %#z"];
        formats.iter().find_map(|format| DateTime::parse_from_str(&spaced, format).ok()).map(|time| time.to_utc())
    };
    let in_utc = || ["%F %T%.f", "%F %R"].iter().find_map(|format| NaiveDateTime::parse_from_str(&spaced, format).ok());
    // A date must begin with its year, because 01/02/2026 is January to some and February to others.
    let year_first = spaced.split('-').next().is_some_and(|year| year.len() == 4);
    let found = match text.as_str() {
        "NOW" => Some(now),
        "TODAY" => Some(midnight(now.date_naive())),
        "YESTERDAY" => Some(midnight(now.date_naive()) - TimeDelta::days(1)),
        _ if year_first && spaced.contains('-') => {
            with_offset().or_else(|| in_utc().map(|time| time.and_utc())).or_else(|| spaced.parse().ok().map(midnight))
        }
        _ => ago().filter(|time| time.timestamp() > 0),
    };
    found.ok_or_else(|| {
        "write it like 2h (ago), 2026-06-30, \"2026-06-30 10:00\" (UTC) or 2026-06-30T10:00:00+09:00".into()
    })
}

/// A number from 0 to 1, or a percentage.
pub fn share(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |number| (number.trim(), 100.0));
    let share = number.parse::<f64>().ok().map(|number| number / scale).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| "write it like 0.3 or 30%, from 0 to 1".into())
}

pub fn positive(text: &str) -> Result<f64, String> {
    let number = text.trim().parse::<f64>().ok().filter(|number| (0.001..=1e9).contains(number));
    number.ok_or_else(|| "write a number above zero, like 120 or 0.5, with no comma".into())
}

/// An id or a name that may have been pasted with a space or a line break.
pub fn word(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("it is empty".into()),
        word if word.contains('\0') => Err("it has a NUL character".into()),
        word => Ok(word.to_owned()),
    }
}

/// The name of an existing queue or consumer. Names are in lower case, so any case is accepted. Only the
/// name of a stream, after `stream:`, keeps its own.
pub fn name(text: &str) -> Result<String, String> {
    match text.split_once(':') {
        Some((kind, stream)) => word(&format!("{}:{stream}", kind.to_lowercase())),
        None => word(&text.to_lowercase()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_every_unambiguous_spelling() {
        for text in [
            "2026-06-30T10:00:00+09:00",
            " 2026-06-30t01:00:00z\n",
            "2026-06-30 01:00",
            "2026-06-30 01:00:00.000 UTC",
            "2026-06-30 10:00:00+09",
            "2026-06-30T10:00+0900",
            "2026/6/30 1:00",
        ] {
            assert_eq!(time(text).map(|time| time.to_rfc3339()), Ok("2026-06-30T01:00:00+00:00".into()), "{text}");
        }
        assert_eq!(time("2026-06-30").unwrap().to_rfc3339(), "2026-06-30T00:00:00+00:00");
        for (text, minutes) in
            [("2h", 120), ("2H ago", 120), ("1 hour 30 min", 90), ("5M", 5), ("100m", 100), ("Now", 0)]
        {
            let read = time(text).unwrap();
            assert_eq!((Utc::now() - read).num_minutes(), minutes, "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused_with_examples() {
        for text in ["01/02/2026", "01-02-26", "2", "2026-13-01", "", "9999999y"] {
            assert!(time(text).unwrap_err().contains("2026-06-30"), "{text}");
        }
        assert_eq!((share("30 %"), share(".3")), (Ok(0.3), Ok(0.3)));
        assert!(share("30").is_err() && positive("1,200").is_err() && positive("NaN").is_err());
    }
}
