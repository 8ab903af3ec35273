package main

import (
	"fmt"
	"html"
	"strings"
)

const (
	chartWidth  = 760
	chartMargin = 16
	barLeft     = 130
	barWidth    = 440
	barPitch    = 20
)

var colours = map[subject]string{direct: "#57606a", kubectlProxy: "#8c959f", copier: "#c4ccd4", watchproxy: "#0969da"}

// chart draws a group of bars for each charted line, scaled to the longest of that group.
func chart(lines []line) string {
	var body strings.Builder
	text := func(x float64, y int, attributes, content string) {
		fmt.Fprintf(&body, `<text x="%.0f" y="%d"%s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
	}
	y := chartMargin + barPitch/2
	text(chartMargin, y, ` fill="#57606a"`, "Shorter is better. Each group has its own scale.")
	for _, l := range lines {
		if !l.charted {
			continue
		}
		y += barPitch * 7 / 4
		text(chartMargin, y, ` font-weight="bold"`, l.work)
		var longest float64
		for _, value := range l.values {
			if finite(value) {
				longest = max(longest, value)
			}
		}
		for _, s := range everybody {
			value := l.values[s]
			if !finite(value) || value <= 0 {
				continue
			}
			y += barPitch
			width := max(1, barWidth*value/longest)
			text(barLeft-8, y, ` text-anchor="end"`, string(s))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`+"\n", barLeft, y-12, width, colours[s])
			text(barLeft+width+6, y, "", l.cell(s))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>watchproxy beside kube-apiserver</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, chartWidth, y+chartMargin, &body)
}
