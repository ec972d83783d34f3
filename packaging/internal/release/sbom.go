package release

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"maps"
	"os"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

// sbom returns a CycloneDX document with each program, its checksum, and the
// modules that the linker recorded in it; and with the image's CA roots.
func (r *Release) sbom() ([]byte, error) {
	components := map[string]cdx.Component{}
	add := func(c cdx.Component) string {
		components[c.BOMRef] = c
		return c.BOMRef
	}
	var graph []cdx.Dependency
	var parts []string
	for _, p := range r.platforms {
		for _, name := range p.programs() {
			data, err := os.ReadFile(r.program(p, name))
			if err != nil {
				return nil, err
			}
			info, err := buildinfo.Read(bytes.NewReader(data))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", r.program(p, name), err)
			}
			needs := []string{add(library(&debug.Module{Path: "stdlib", Version: strings.TrimPrefix(info.GoVersion, "go")}))}
			for _, module := range info.Deps {
				needs = append(needs, add(library(cmp.Or(module.Replace, module))))
			}
			ref := add(cdx.Component{
				BOMRef:  path.Join(p.os, p.arch, name),
				Type:    cdx.ComponentTypeApplication,
				Name:    name,
				Version: r.opts.Version,
				Hashes:  &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: fmt.Sprintf("%x", sha256.Sum256(data))}},
			})
			parts = append(parts, ref)
			graph = append(graph, cdx.Dependency{Ref: ref, Dependencies: &needs})
		}
	}
	if self, ok := debug.ReadBuildInfo(); ok {
		for _, module := range self.Deps {
			if module.Path == rootsModule {
				c := library(module)
				c.Description = "The CA roots in the image"
				parts = append(parts, add(c))
			}
		}
	}
	graph = append(graph, cdx.Dependency{Ref: daemon, Dependencies: &parts})
	sorted := slices.SortedFunc(maps.Values(components), func(a, b cdx.Component) int { return cmp.Compare(a.BOMRef, b.BOMRef) })

	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{
		Timestamp: r.opts.Time.Format(time.RFC3339),
		Component: &cdx.Component{BOMRef: daemon, Type: cdx.ComponentTypeApplication, Name: daemon, Version: r.opts.Version},
	}
	bom.Components, bom.Dependencies = &sorted, &graph
	var buf bytes.Buffer
	err := cdx.NewBOMEncoder(&buf, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6)
	return buf.Bytes(), err
}

func library(module *debug.Module) cdx.Component {
	// A package URL escapes the plus of "+incompatible".
	purl := "pkg:golang/" + module.Path + "@" + strings.ReplaceAll(module.Version, "+", "%2B")
	c := cdx.Component{BOMRef: purl, Type: cdx.ComponentTypeLibrary, Name: module.Path, Version: module.Version, PackageURL: purl}
	if module.Sum != "" {
		// go.sum's hash covers a list of files, so it is not one of CycloneDX's hashes.
		c.Properties = &[]cdx.Property{{Name: "go.sum", Value: module.Sum}}
	}
	return c
}
