package main

import (
	"fmt"
	"html"
	"strings"
)

// The geometry of a chart, in pixels. Panels stand two abreast.
const (
	chartMargin, chartHeader            = 16, 56
	panelWidth, panelHeader, panelBelow = 380, 22, 14
	barLabelWidth, barMaxWidth          = 106, 206
	barPitch, barHeight                 = 18, 12
)

// A chart paints its own background, so that it can be read even on a page whose theme is not the system's.
const chartStyle = `svg{--back:#fff;--ink:#1f2328;--dim:#59636e;--ours:#0969da;--peer:#9aa4ae}` +
	`@media(prefers-color-scheme:dark){svg{--back:#0d1117;--ink:#e6edf3;--dim:#9198a1;--ours:#4493f8;--peer:#656c76}}` +
	`text{font:12px system-ui,sans-serif;fill:var(--ink,#000)}.title{font-size:15px;font-weight:600}.head{font-weight:600}` +
	`.dim{fill:var(--dim,#555)}.label{text-anchor:end}.back{fill:var(--back,#fff)}.ours{fill:var(--ours,#06d)}.peer{fill:var(--peer,#999)}` +
	`.unsynced{fill:none;stroke:var(--peer,#999)}path{stroke:var(--ink,#000)}`

// A chart is a set of panels of horizontal bars. Each panel has its own scale, from zero.
type chart struct {
	file, title, subtitle string
	panels                []panel
}

type panel struct {
	title string
	bars  []bar
}

type bar struct {
	target target
	spread
}

func (c chart) svg() string {
	var body strings.Builder
	y, tallest := chartHeader, 0
	for i, p := range c.panels {
		if i%2 == 0 {
			y, tallest = y+tallest, 0
		}
		p.draw(&body, chartMargin+i%2*panelWidth, y)
		tallest = max(tallest, panelHeader+len(p.bars)*barPitch+panelBelow)
	}
	width, height := 2*(chartMargin+panelWidth), y+tallest
	title := html.EscapeString(c.title)
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>%[3]s</title>
<style>%[4]s</style>
<rect class="back" width="%[1]d" height="%[2]d" rx="6"/>
<text class="title" x="%[5]d" y="26">%[3]s</text>
<text class="dim" x="%[5]d" y="44">%[6]s</text>
%[7]s</svg>
`, width, height, title, chartStyle, chartMargin, html.EscapeString(c.subtitle), &body)
}

func (p panel) draw(b *strings.Builder, x, y int) {
	longest := 0.0
	for _, bar := range p.bars {
		longest = max(longest, bar.High)
	}
	end := func(value float64) float64 { return barLabelWidth + max(1, value/longest*barMaxWidth) }
	fmt.Fprintf(b, `<g transform="translate(%d %d)"><text class="head" y="14">%s</text>`+"\n", x, y, html.EscapeString(p.title))
	for i, bar := range p.bars {
		top := panelHeader + i*barPitch
		baseline := top + barHeight - 2
		fmt.Fprintf(b, `<text class="label" x="%d" y="%d">%s</text>`, barLabelWidth-6, baseline, bar.target.name)
		fmt.Fprintf(b, `<rect class="%s" x="%d" y="%d" width="%.1f" height="%d"/>`, bar.class(), barLabelWidth, top, end(bar.Value)-barLabelWidth, barHeight)
		if bar.High > bar.Low {
			fmt.Fprintf(b, `<path d="M%.1f %dH%.1f"/>`, end(bar.Low), top+barHeight/2, end(bar.High))
		}
		fmt.Fprintf(b, `<text x="%.0f" y="%d">%s</text>`+"\n", end(bar.High)+5, baseline, brief(bar.Value))
	}
	b.WriteString("</g>\n")
}

func (b bar) class() string {
	switch {
	case b.target.product == gemingaName:
		return "ours"
	case b.target.unsynced:
		return "unsynced"
	}
	return "peer"
}

// brief has about three digits.
func brief(value float64) string {
	switch {
	case value >= 999_500:
		return brief(value/1e6) + "M"
	case value >= 9_999.5:
		return brief(value/1e3) + "k"
	case value >= 99.95:
		return fmt.Sprintf("%.0f", value)
	case value >= 9.995:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}
