package main

import (
	"fmt"
	"os"
	"strings"
)

type bar struct {
	label string
	value float64
	ours  bool
}

type panel struct {
	title, format string
	bars          []bar
}

func writeChart(path string, panels ...panel) {
	const width, labelWidth, barWidth, lineHeight = 720, 270, 380, 22
	var svg strings.Builder
	y := 8
	for _, p := range panels {
		y += lineHeight
		fmt.Fprintf(&svg, "<text x='12' y='%d' font-weight='bold'>%s</text>\n", y, p.title)
		longest := 0.0
		for _, b := range p.bars {
			longest = max(longest, b.value)
		}
		for _, b := range p.bars {
			y += lineHeight
			length := b.value / longest * barWidth
			color := map[bool]string{true: "#1f6fb2", false: "#a9b1ba"}[b.ours]
			fmt.Fprintf(&svg, "<text x='%d' y='%d' text-anchor='end'>%s</text>", labelWidth-8, y, b.label)
			fmt.Fprintf(&svg, "<rect x='%d' y='%d' width='%.0f' height='15' fill='%s'/>", labelWidth, y-12, length, color)
			fmt.Fprintf(&svg, "<text x='%.0f' y='%d'>%s</text>\n", labelWidth+length+6, y, fmt.Sprintf(p.format, b.value))
		}
		y += lineHeight / 2
	}
	must(0, os.WriteFile(path, fmt.Appendf(nil, "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='13'>\n"+
		"<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n", width, y+8, svg.String()), 0o644))
}
