//! HTML markup. Text becomes [`Html`] only by being escaped, so user-supplied names cannot inject
//! markup.

/// Markup that is safe to put in a page.
#[derive(Clone, Default)]
pub(crate) struct Html(String);

impl Html {
    pub fn text(text: &str) -> Self {
        Self(html_escape::encode_quoted_attribute(text).into())
    }

    /// `markup` may hold only literals, numbers and other [`Html`].
    pub fn trusted(markup: String) -> Self {
        Self(markup)
    }
}

impl std::fmt::Display for Html {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

pub(crate) fn render_element(tag: &'static str, inner: Html) -> Html {
    Html(format!("<{tag}>{inner}</{tag}>\n"))
}

pub(crate) fn render_number(value: Option<f64>) -> Html {
    Html(value.map_or("&ndash;".into(), |value| format!("{value:.2}")))
}

pub(crate) fn render_with_note(text: &str, note: &str) -> Html {
    [Html::text(text), render_element("small", Html::text(note))].into_iter().collect()
}

/// Empty if `body` is empty.
pub(crate) fn render_section(title: &str, description: &str, body: Html) -> Html {
    if body.0.is_empty() {
        return body;
    }
    let parts = [
        render_element("h2", Html::text(title)),
        render_element("p", Html::text(description)),
        body,
    ];
    render_element("section", parts.into_iter().collect())
}

pub(crate) fn render_table<'a>(
    header: impl Iterator<Item = &'a str>,
    rows: impl Iterator<Item = Vec<Html>>,
) -> Html {
    let header =
        render_element("tr", header.map(|name| render_element("th", Html::text(name))).collect());
    let rows = rows.map(|row| {
        render_element("tr", row.into_iter().map(|cell| render_element("td", cell)).collect())
    });
    render_element("table", [header].into_iter().chain(rows).collect())
}

pub(crate) fn render_page(title: &str, body: Html) -> String {
    let (title, style) = (Html::text(title), include_str!("style.css"));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n{body}</html>\n"
    )
}
