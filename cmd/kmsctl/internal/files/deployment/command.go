package deployment

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxWord bounds a script, and what variables may expand to.
const maxWord = 64 << 10

// recogniser reports whether a program with these arguments is the one sought.
// The name is the last element of its path, or of its image's name.
type recogniser func(name string, args []Word) bool

func isAPIServer(name string, args []Word) bool {
	if name == "hyperkube" && len(args) > 0 {
		return strings.HasSuffix(args[0].Text, "apiserver")
	}
	return slices.Contains([]string{"kube-apiserver", "kube-apiserver-amd64", "kube-apiserver-arm64"}, name)
}

func isPlugin(name string, args []Word) bool {
	if strings.Contains(name, "aws-encryption-provider") && path.Ext(name) == "" {
		return true
	}
	// Under another name, it is known by its flags.
	process := Process{Argv: args}
	key, hasKey := process.Flag("key")
	_, listens := process.Flag("listen")
	_, serves := process.Flag("health-port")
	_, inRegion := process.Flag("region")
	ofAWS := inRegion || strings.Contains(key.Text, ":kms:") || strings.HasPrefix(key.Text, "alias/")
	return hasKey && ofAWS && (listens || serves)
}

var (
	shells    = []string{"sh", "bash", "ash", "dash"}
	launchers = []string{"go-runner", "kube-log-runner", "env", "exec", "nice", "nohup", "tini", "dumb-init", "setsid"}
	dashC     = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
	assigning = regexp.MustCompile(`^[A-Za-z_]\w*=`)
)

// runs reports whether the process ends up running the program sought. If so
// it leaves that program's arguments, without its name, in Argv.
func (p *Process) runs(image string, sought recogniser) bool {
	argv := p.Argv
	if p.Unit == nil && len(p.Container.Get("command").Items()) == 0 && (len(argv) == 0 || !path.IsAbs(argv[0].Text)) {
		argv = append([]Word{{Text: image}}, argv...) // the image's entrypoint
	}
	found, ok := unwrap(command{argv: argv, env: p.Env}, sought, 0)
	if ok {
		p.Program, p.Argv, p.Env, p.Wrapper = found.program, found.argv, found.env, found.wrapper
		p.InScript = found.inScript
	}
	return ok
}

type command struct {
	program  string
	argv     []Word
	env      map[string]string
	wrapper  string
	inScript bool
}

func (c command) with(name, value string) command {
	c.env = maps.Clone(c.env)
	c.env[name] = value
	return c
}

// unwrap looks through shells and launchers for the program sought.
func unwrap(c command, sought recogniser, depth int) (command, bool) {
	const maxWrappers = 5
	if len(c.argv) == 0 || depth > maxWrappers {
		return command{}, false
	}
	program, args := c.argv[0].Text, c.argv[1:]
	name := path.Base(program)
	if !slices.Contains(shells, name) && !slices.Contains(launchers, name) {
		c.program, c.argv = program, args
		return c, sought(name, args)
	}
	if c.wrapper == "" {
		c.wrapper = program
	}
	for len(args) > 0 && (strings.HasPrefix(args[0].Text, "-") || args[0].Text == "pipefail" || assigning.MatchString(args[0].Text)) {
		if slices.Contains(shells, name) && dashC.MatchString(args[0].Text) && len(args) > 1 {
			c.inScript = true
			return unwrapScript(c, args[1], args[2:], sought, depth)
		}
		if assigning.MatchString(args[0].Text) && len(c.env) < maxVariables {
			variable, value, _ := strings.Cut(args[0].Text, "=")
			c = c.with(variable, value)
		}
		args = args[1:]
	}
	c.argv = args
	return unwrap(c, sought, depth+1)
}

const maxVariables = 500

// unwrapScript reads, and never runs, the script of sh -c. The parameters begin with $0.
func unwrapScript(c command, script Word, parameters []Word, sought recogniser, depth int) (found command, ok bool) {
	if len(script.Text) > maxWord {
		return command{}, false
	}
	const standIn = "${__unknown}" // the parser drops NUL
	file, err := syntax.NewParser().Parse(strings.NewReader(strings.ReplaceAll(script.Text, unknown, standIn)), "")
	if err != nil {
		return command{}, false
	}
	size := 0
	fill := func(parts []syntax.WordPart, quoted bool) string {
		if size > 4*maxWord {
			return unknown
		}
		text := flatten(parts, c.env, quoted)
		size += len(text)
		return text
	}
	assign := func(assigns []*syntax.Assign) {
		for _, a := range assigns {
			if a.Name != nil && a.Value != nil && len(c.env) < maxVariables {
				c = c.with(a.Name.Value, fill(a.Value.Parts, true))
			}
		}
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if ok {
			return false
		}
		switch node := node.(type) {
		case *syntax.DeclClause:
			assign(node.Args)
		case *syntax.CallExpr:
			assign(node.Assigns)
			c.argv = nil
			for _, word := range node.Args {
				if text := script.Text; strings.Contains(text, "$@") && isAllParameters(word) {
					c.argv = append(c.argv, parameters[min(1, len(parameters)):]...)
				} else {
					c.argv = append(c.argv, Word{fill(word.Parts, false), script.Pos})
				}
			}
			found, ok = unwrap(c, sought, depth+1)
		}
		return true
	})
	return found, ok
}

func isAllParameters(word *syntax.Word) bool {
	parts := word.Parts
	if quoted, ok := parts[0].(*syntax.DblQuoted); ok && len(parts) == 1 {
		parts = quoted.Parts
	}
	if len(parts) != 1 {
		return false
	}
	parameter, ok := parts[0].(*syntax.ParamExp)
	return ok && parameter.Short && parameter.Param != nil && parameter.Param.Value == "@"
}

var (
	bareEscape   = regexp.MustCompile(`\\(.)`)
	quotedEscape = regexp.MustCompile("\\\\([$`\"\\\\])")
)

// flatten returns the text of a word, as far as it can be known without running anything.
func flatten(parts []syntax.WordPart, env map[string]string, quoted bool) string {
	var b strings.Builder
	for _, part := range parts {
		text := unknown
		switch part := part.(type) {
		case *syntax.Lit:
			escape := bareEscape
			if quoted {
				escape = quotedEscape
			}
			text = escape.ReplaceAllString(part.Value, "$1")
		case *syntax.SglQuoted:
			text = strings.ReplaceAll(part.Value, "${__unknown}", unknown)
		case *syntax.DblQuoted:
			text = flatten(part.Parts, env, true)
		case *syntax.ParamExp:
			if part.Param == nil || int(part.End().Offset()-part.Pos().Offset()) > len("${}")+len(part.Param.Value) {
				break // it has an operator
			}
			// Without quotes, a value with spaces becomes several words.
			if value, defined := env[part.Param.Value]; defined && (quoted || !strings.ContainsAny(value, " \t\n")) {
				text = value
			}
		}
		if b.WriteString(text); b.Len() > maxWord {
			return unknown
		}
	}
	return b.String()
}
