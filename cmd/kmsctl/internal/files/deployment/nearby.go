package deployment

import (
	"path"
	"regexp"
	"slices"
)

// maxCandidates is how many plugins or configurations may be one node's. Among
// more, the files do not say which belong together.
const maxCandidates = 16

// nodesPerFolder counts the nodes at or below each folder.
type nodesPerFolder map[string]int

func (l *loader) countNodes(nodes []*Node) nodesPerFolder {
	near := nodesPerFolder{}
	if l.options.Host != nil {
		return near // all of it is one node
	}
	for _, node := range nodes {
		for _, dir := range folderAndParents(node.Source.dir) {
			near[dir]++
		}
	}
	return near
}

// folderAndParents returns a folder, each folder above it, and last "", which is above them all.
func folderAndParents(dir string) []string {
	dirs := []string{dir}
	for parent := path.Dir(dir); parent != dir; parent = path.Dir(dir) {
		dir, dirs = parent, append(dirs, parent)
	}
	return append(dirs, "")
}

var nameWord = regexp.MustCompile(`[A-Za-z]+|[0-9]+`)

// nameWords returns the words of a file's name, such as prod and kubeadm.
func nameWords(file string) []string {
	name := path.Base(file)
	return nameWord.FindAllString(name[:len(name)-len(path.Ext(name))], -1)
}

// itemsByFolder files each item under the nearest folder that holds both it and
// some node's file.
type itemsByFolder[T any] struct {
	near    nodesPerFolder
	items   map[string][]T
	sources map[string][]Source // of those items
}

func groupByFolder[T any](near nodesPerFolder, items []T, source func(T) Source) itemsByFolder[T] {
	s := itemsByFolder[T]{near, map[string][]T{}, map[string][]Source{}}
	for _, item := range items {
		dirs := folderAndParents(source(item).dir)
		home := dirs[slices.IndexFunc(dirs, func(dir string) bool { return near[dir] > 0 || dir == "" })]
		s.items[home], s.sources[home] = append(s.items[home], item), append(s.sources[home], source(item))
	}
	return s
}

// nearest returns the items of the first folder, from the node's upwards, that
// has any. Where nodes share that folder, it keeps those in the node's own file,
// or else those whose file is named most like it.
func (s itemsByFolder[T]) nearest(node Source) []T {
	for _, dir := range folderAndParents(node.dir) {
		items := slices.Clip(s.items[dir])
		if len(items) == 0 {
			continue
		}
		if s.near[dir] < 2 || node.Static {
			return items
		}
		var best []T
		bestScore := 0
		for i, source := range s.sources[dir] {
			switch score := nameSimilarity(node, source); {
			case score > bestScore:
				best, bestScore = []T{items[i]}, score
			case score == bestScore:
				best = append(best, items[i])
			}
		}
		return best
	}
	return nil
}

func nameSimilarity(a, b Source) int {
	if a.Path == b.Path {
		return len(a.words) + 1
	}
	shared := 0
	for _, word := range a.words {
		if slices.Contains(b.words, word) {
			shared++
		}
	}
	return shared
}

// all returns the items of the node's folder and of those above it.
func (s itemsByFolder[T]) all(node Source) []T {
	var items []T
	for _, dir := range folderAndParents(node.dir) {
		items = append(items, s.items[dir]...)
	}
	return items
}
