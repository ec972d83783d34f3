//go:build e2e

package bench

import (
	"bytes"
	"html/template"
	"os"
	"path/filepath"
)

// A panel is a group of bars on a linear scale of its own.
type panel struct {
	Title string
	Bars  []bar
	Y     int
}

type bar struct {
	Name     string
	Value    float64
	Y, Width int
}

func (b bar) Label() string { return number(b.Value) }

func (b bar) Colour() string {
	return map[string]string{
		limit: "#c4c9cf", noWork: "#c4c9cf", plain: "#c4c9cf", envelope: "#0b5cad", direct: "#6cb0ea", incumbent: "#e08a1e",
	}[b.Name]
}

var chart = template.Must(template.New("").Parse(`<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{{.Height}}" viewBox="0 0 680 {{.Height}}" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>This daemon's two formats, the incumbent and the limit</title>
<rect width="100%" height="100%" fill="#fff"/>
{{- range .Panels}}
<text x="16" y="{{.Y}}" font-weight="bold">{{.Title}}</text>
{{- range .Bars}}
<g transform="translate(120 {{.Y}})"><text x="-8" y="13" text-anchor="end">{{.Name}}</text><rect width="{{.Width}}" height="17" fill="{{.Colour}}"/><text x="{{.Width}}" dx="6" y="13">{{.Label}}</text></g>
{{- end}}
{{- end}}
<text x="16" y="{{.Height}}" dy="-14" font-size="11" fill="#59636e">{{.Caption}}</text>
</svg>
`))

func saveChart(path, caption string, panels []panel) error {
	const fullWidth, lineHeight = 480, 22
	y := 0
	for i := range panels {
		p := &panels[i]
		p.Y = y + 28
		y = p.Y + 10
		longest := 0.0
		for _, b := range p.Bars {
			longest = max(longest, b.Value)
		}
		for j := range p.Bars {
			p.Bars[j].Y, p.Bars[j].Width = y, max(1, int(fullWidth*p.Bars[j].Value/longest))
			y += lineHeight
		}
	}
	var svg bytes.Buffer
	err := chart.Execute(&svg, struct {
		Panels  []panel
		Caption string
		Height  int
	}{panels, caption, y + 40})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o644)
}
