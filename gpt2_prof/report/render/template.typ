// The report's layout. All its text comes from report.json, as strings, which typst never reads as markup.
#let report = json("report.json")

#let ink = rgb("#1c2430")
#let muted = rgb("#56606e")
#let accent = rgb("#1f3d63")
#let rule = rgb("#b9c0c9")
#let link-colour = rgb("#0b5cad")

// wrapping.py puts this mark where a line may break. Two boxes allow that between any characters.
#let break-mark = "\u{200b}"
#let breakable(words) = words.split(break-mark).map(text).join(box() + box())

#set document(title: report.title, author: report.team.replace(break-mark, ""), date: none)
#set page(paper: "us-letter", margin: (x: 0.8in, top: 0.7in, bottom: 0.8in), footer: context {
  set text(8pt, fill: muted)
  grid(columns: (1fr, auto), gutter: 2em, breakable(report.footer), counter(page).display("1/1", both: true))
})
#set text(font: ("Libertinus Serif", "Noto Serif CJK SC"), size: 10pt, fill: ink, lang: "en")
#set par(leading: 0.52em, spacing: 0.85em)
#show "TFLOP/s": box
#set place(clearance: 1em)
#set heading(numbering: "1.1")
#show heading: set text(fill: accent, hyphenate: false)
#show heading: set par(justify: false)
#show heading.where(level: 1): set text(13pt)
#show heading.where(level: 1): set block(above: 0pt, below: 0.6em)
#show heading.where(level: 2): set text(10.5pt)
#show heading.where(level: 2): set block(above: 1.2em, below: 0.6em)

// A word of code stays on one line if it can.
#let code-word(word) = if word.len() > 40 or "\n" in word { breakable(word) } else { box(breakable(word)) }

#let styled(span) = {
  let body = if span.style == "code" { span.text.split(" ").map(code-word).join(text(" ")) } else { breakable(span.text) }
  if span.style == "code" { text(font: "DejaVu Sans Mono", size: 0.8em, hyphenate: false, body) }
  else if span.style == "strong" { strong(body) }
  else if span.style == "em" { emph(body) }
  else { body }
}

#let linked(url, body) = link(url, text(fill: link-colour, body))

#let labels = report.labels
#let spans(items) = for span in items {
  if "cites" in span { labels.at(span.cites) }
  else if "url" in span { linked(span.url, styled(span)) }
  else { styled(span) }
  if "address" in span { super(str(span.address)) }
}

#let drawing(item) = image(item.file, width: item.width * 1pt)

// As wide as it asks to be, or narrower where a list has taken some of the room.
#let fitted(item) = layout(room => align(center, drawing(item + (width: calc.min(item.width, room.width.pt())))))

#let swatch(colour) = if colour != none {
  box(circle(radius: 0.27em, fill: rgb(colour)), baseline: -0.03em)
  h(0.35em)
}

#let caption(node) = {
  set text(8.5pt)
  set align(left)
  par(leading: 0.45em, justify: false, strong(text(fill: accent, labels.at(node.name) + ". ")) + spans(node.caption))
}

// An exhibit stands where it is cited. pdf.py reads these marks, and floats one that would leave a gap.
#let mark(node, placed) = context [#metadata((
  name: node.name, order: node.order, placed: placed, page: here().page(), y: here().position().y.pt(),
)) <mark>]

#let exhibit(node, body) = {
  block(height: 0pt, above: 0pt, below: 0.85em, mark(node, false))
  let marked = { place(mark(node, true)); body }
  if node.name in json(bytes(sys.inputs.floating)) {
    place(top, float: true, block(width: 100%, marked))
  } else {
    block(width: 100%, above: 0.9em, below: 1em, breakable: node.long, marked)
  }
}

#let room-for(height) = {
  block(height: height, above: 1.5em, below: 0pt, breakable: false)
  v(-height)
}

#let data-table(node) = {
  set text(if node.dense { 8pt } else { 8.5pt }, number-width: "tabular", hyphenate: false)
  set par(justify: false, leading: 0.4em)
  let cell(item) = swatch(item.colour) + spans(item.spans)
  // Spare width goes between the columns, but not between two under one spanner.
  let joined = node.spanners.map(((title, width)) => range(width).map(i => title != "" and i > 0)).flatten()
  let spanner((title, width)) = table.cell(colspan: width, align: center, strong(title))
  let underlines = ()
  let column = 0
  for (title, width) in node.spanners {
    if title != "" { underlines.push(table.hline(y: 1, start: column, end: column + width, stroke: 0.4pt + rule)) }
    column += width
  }
  table(
    columns: node.align.len(),
    column-gutter: range(1, node.align.len()).map(i => if joined.at(i, default: false) { 0pt } else { 1fr }),
    align: (x, y) => (if node.align.at(x) == "r" { right } else { left })
      + (if y <= calc.min(1, node.spanners.len()) { bottom } else { top }),
    stroke: none,
    inset: (x: if node.dense or node.narrow { 3pt } else { 4pt }, y: if node.dense { 2.3pt } else { 2.5pt }),
    table.hline(stroke: 0.8pt + accent),
    table.header(..node.spanners.map(spanner), ..node.header.map(item => strong(cell(item)))),
    ..underlines,
    table.hline(stroke: 0.5pt + accent),
    ..node.rows.enumerate().map(((i, row)) => {
      if i in node.rule_above { (table.hline(stroke: 0.4pt + rule),) }
      row.map(cell)
    }).flatten(),
    table.hline(stroke: 0.8pt + accent),
  )
}

// Each column gets the width of its widest piece of a word. What is left keeps words whole, and then lines.
#let team-table(rows) = layout(room => {
  let (size, inset) = (8.5pt, 3.5pt)
  set text(size)
  let widths(breaks) = array.zip(..rows).map(column => {
    let broken(span) = span + (text: breaks.fold(span.text, (all, mark) => all.replace(mark, "\n")).replace(break-mark, ""))
    measure(column.map(cell => spans(cell.map(broken))).join(linebreak())).width + 2 * inset + 0.1pt
  })
  let columns = widths((" ", break-mark))
  let scale = calc.min(1, room.width / columns.sum())
  for wanted in (widths((" ",)), widths(())) {
    // The columns that lack the least are served first, and the others share the rest.
    let lacking = columns.zip(wanted).map(((has, wants)) => calc.max(0pt, wants - has))
    for (served, (index, lacks)) in lacking.enumerate().sorted(key: pair => pair.last()).enumerate() {
      columns.at(index) += calc.clamp((room.width - columns.sum()).pt() / (columns.len() - served), 0, lacks.pt()) * 1pt
    }
  }
  set text(size * scale)
  table(columns: columns.map(width => width * scale), inset: inset * scale, stroke: 0.4pt + rule, ..rows.join().map(spans))
})

// A line that is too long goes on further to the right.
#let team-code(code) = block(width: 100%, fill: rgb("#f3f5f7"), inset: 6pt, {
  set text(7.5pt, font: "DejaVu Sans Mono", ligatures: false)
  set par(spacing: 0.58em)
  for line in code.replace("\t", "    ").split("\n") {
    let indent = calc.min(line.len() - line.trim(" ", at: start).len(), 16)
    par(hanging-indent: (indent + 6) * 0.6em, breakable(if line.trim() == "" { "\u{a0}" } else { line }))
  }
})

#let captioned(node) = if node.kind == "table" {
  block(width: 100%, below: 4pt, sticky: true, caption(node))
  data-table(node)
} else {
  // An SVG's text falls back to the font around it.
  stack(spacing: 4pt, { set text(font: "DejaVu Sans"); fitted(node.printed) }, caption(node))
}

// One exhibit, or two narrow ones.
#let exhibit-row(items) = if items.len() == 2 {
  grid(columns: (1fr, 1fr), gutter: 0.2in, ..items.map(captioned))
} else if items.first().narrow {
  pad(x: 20%, captioned(items.first()))
} else {
  captioned(items.first())
}

#let addresses(entries) = if entries != () {
  set text(8.5pt)
  block(above: 1em, below: 0.6em, sticky: true, line(length: 30%, stroke: 0.5pt + rule))
  block(for entry in entries {
    set par(spacing: 0.58em, justify: false)
    par(super(str(entry.number)) + " " + linked(entry.url, breakable(entry.text)))
  })
}

#let render(nodes) = for node in nodes {
  if node.kind == "heading" {
    let numbering = if node.numbered { "1.1" }
    // A section that would get only a few lines starts on the next page.
    if node.level == 1 { room-for(55pt) }
    heading(level: node.level, numbering: numbering, swatch(node.colour) + spans(node.spans))
  } else if node.kind == "paragraph" {
    // A line in bold is the title of what follows.
    if node.spans.all(span => span.style == "strong") { block(below: 0.65em, sticky: true, par(spans(node.spans))) }
    else { par(spans(node.spans)) }
  } else if node.kind == "listing" {
    block(width: 100%, fill: rgb("#f3f5f7"), inset: (x: 6pt, y: 4pt), radius: 2pt, breakable: false, {
      set par(justify: false, leading: 0.4em)
      set text(hyphenate: false)
      let code(body, fill) = text(font: "DejaVu Sans Mono", size: 7pt, fill: fill, breakable(body))
      grid(columns: (auto, 1fr, auto), column-gutter: 8pt, row-gutter: 3.5pt, ..node.lines.map(line => (
        code(line.label, muted), code(line.code, ink),
        align(right, text(8pt, fill: accent, line.remarks.map(text).join(linebreak()))),
      )).flatten())
    })
  } else if node.kind == "notice" {
    block(width: 100%, fill: rgb("#fdf4e1"), inset: (x: 7pt, y: 5pt), radius: 2pt, {
      set text(9pt)
      set par(spacing: 0.7em, leading: 0.5em)
      for line in node.lines { par(spans(line)) }
    })
  } else if node.kind == "exhibits" {
    exhibit(node, exhibit-row(node.items))
  } else if node.kind == "table" {
    block(width: 100%, captioned(node))
  } else if node.kind == "team" {
    block(width: 100%, stroke: (left: 2pt + accent), inset: (left: 9pt, y: 3pt), {
      set text(hyphenate: false)
      set par(justify: false)
      block(below: 0.6em, sticky: true, text(8.5pt, fill: accent, weight: "bold", "Written by the team"))
      render(node.nodes)
      addresses(node.addresses)
    })
  } else if node.kind == "list" {
    let items = node.items.map(render)
    if node.numbers == () { list(..items) } else { enum(..node.numbers.zip(items).map(pair => enum.item(..pair))) }
  } else if node.kind == "quote" {
    block(width: 100%, stroke: (left: 1pt + rule), inset: (left: 7pt, y: 2pt), render(node.items.first()))
  } else if node.kind == "picture" {
    // An SVG's text falls back to the font around it.
    let picture = { set text(font: "DejaVu Sans"); fitted(node.printed) }
    block(width: 100%, below: 6pt, breakable: false, sticky: true, picture)
    align(center, block(above: 6pt, inset: (bottom: 4pt), caption(node)))
  } else if node.kind == "formula" {
    for row in node.rows { block(width: 100%, spacing: 0.7em, fitted(row)) }
  } else if node.kind == "code" {
    team-code(node.text)
  } else if node.kind == "grid" {
    team-table(node.rows)
  }
  if node.kind != "team" { addresses(node.at("addresses", default: ())) }
}

#block(width: 100%, stroke: (bottom: 1pt + accent), inset: (bottom: 6pt), below: 0.9em, {
  set par(justify: false, spacing: 6pt)
  set text(hyphenate: false)
  par(text(16pt, weight: "bold", fill: accent, report.title) + h(1fr) + " " + text(12pt, breakable(report.byline)))
  par(text(8.5pt, fill: muted, report.at("context") + linebreak() + report.authorship))
})
#if sys.inputs.remark != "" { render(((kind: "notice", lines: (((text: sys.inputs.remark, style: ""),),)),)) }
#render(report.nodes)
#context [#metadata(here().page()) <end>]
