package main

import (
	"fmt"
	"html"
	"slices"
)

// The chart's measures, in pixels.
const (
	panelWidth = 440
	labelWidth = 105
	longestBar = 250
	lineHeight = 19
	margin     = 16
)

// chart draws a panel of bars for each row that has a target and a peer, two
// panels abreast. Each panel has its own scale, from zero.
func chart(results []result) []byte {
	var body []byte
	top, bottom, panels := 0, 2*margin, 0
	for _, r := range results {
		scores := slices.DeleteFunc(r.rated(), func(s score) bool { return !s.peer && s.name != ours.name && s.name != ceiling.name })
		_, hasPeer := r.find(bestPeer, rate)
		if !hasPeer || !slices.ContainsFunc(r.targets, func(t target) bool { return t.sign != "" }) {
			continue
		}
		if panels%2 == 0 {
			top = bottom + 2*margin
		}
		body = fmt.Appendf(body, "<g transform=\"translate(%d %d)\">\n%s</g>\n", margin+panels%2*panelWidth, top, panel(r.title, scores))
		bottom = max(bottom, top+len(scores)*lineHeight)
		panels++
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="28" font-size="15">Lock and unlock cycles a second: medians, longer is better</text>
%s</svg>
`, 2*panelWidth+margin, bottom+margin, margin, body)
}

func panel(title string, scores []score) []byte {
	fastest := 1.0
	for _, s := range scores {
		fastest = max(fastest, s.sample[rate])
	}
	svg := fmt.Appendf(nil, "<text font-weight=\"bold\">%s</text>\n", html.EscapeString(title))
	for i, s := range scores {
		colour := "#d5d9de"
		if s.peer {
			colour = "#8a949e"
		} else if s.name == ours.name {
			colour = "#1565c0"
		}
		y, width := (i+1)*lineHeight, int(s.sample[rate]/fastest*longestBar)
		svg = fmt.Appendf(svg, "<text y=\"%d\">%s</text><rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"14\" fill=\"%s\"/><text x=\"%d\" y=\"%[1]d\">%[8]s</text>\n",
			y, html.EscapeString(s.name), labelWidth, y-11, width, colour, labelWidth+width+5, s.show(rate))
	}
	return svg
}
