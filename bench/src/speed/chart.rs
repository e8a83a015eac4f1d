//! Bar charts as SVG, readable on a light or a dark page. A bar is a median, and the line over it is the spread.

use crate::statistics::Spread;

pub(super) struct Panel {
    pub title: &'static str,
    pub bars: Vec<(&'static str, Spread)>,
}

const ROW: usize = 24;
const LONGEST_BAR: f64 = 400.0;

pub(super) fn draw(panels: &[Panel]) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for Panel { title, bars } in panels {
        y += ROW + 8;
        shapes += &format!("<text x=\"16\" y=\"{y}\" font-weight=\"bold\">{title}</text>\n");
        let largest = bars.iter().map(|(_, spread)| spread.highest).fold(f64::MIN_POSITIVE, f64::max);
        for (name, Spread { median: value, lowest, highest }) in bars {
            y += ROW;
            let (width, decimals) = (LONGEST_BAR * value / largest, usize::from(*value < 100.0));
            let [from, to] = [lowest, highest].map(|end| 180.0 + LONGEST_BAR * end / largest);
            let colour = if name.starts_with("Jetbox") { "#1f6feb" } else { "#9aa4af" };
            shapes += &format!(
                "<text x=\"170\" y=\"{y}\" text-anchor=\"end\">{name}</text>\
                 <rect x=\"180\" y=\"{}\" width=\"{width:.0}\" height=\"17\" fill=\"{colour}\"/>\
                 <path d=\"M{from:.0} {}H{to:.0}\" stroke=\"black\"/>\
                 <text x=\"{:.0}\" y=\"{y}\">{value:.decimals$}</text>\n",
                y - 13,
                y - 4,
                to + 6.0
            );
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"650\" height=\"{}\" font-family=\"sans-serif\" \
         font-size=\"14\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{shapes}</svg>\n",
        y + 20
    )
}
