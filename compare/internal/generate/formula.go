package generate

import (
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"strconv"
	"strings"

	"github.com/onnxsplit/onnxsplit/ir"
)

// Exporters name a size that follows from others by its formula: "past + new", "2*frames", "(height//8)".

// term matches what stands between the signs of a formula.
var term = regexp.MustCompile(`[^-+*/(),\s](?:[^-+*/(),]*[^-+*/(),\s])?`)

// termsOf returns the dimensions that a name is a formula of, or nil if it is none.
func (s *Sizing) termsOf(name string) (terms []string) {
	if _, ok := s.evaluate(name, func(term string) int { terms = append(terms, term); return 1 << 10 }); !ok {
		return nil
	}
	return terms
}

// formula returns the size that a name spells out, at the fixed sizes and the given open ones.
func (s *Sizing) formula(name string, open map[string]int) (int, bool) {
	size, ok := s.evaluate(name, func(term string) int { return s.fixed[term] + open[term] })
	return max(size, 0), ok && s.termsOf(name) != nil
}

func (s *Sizing) evaluate(name string, size func(term string) int) (int, bool) {
	if !strings.ContainsAny(name, "+-*/") {
		return 0, false
	}
	numbers := term.ReplaceAllStringFunc(strings.ReplaceAll(name, "//", "/"), func(text string) string {
		if s.Has(text) {
			return strconv.Itoa(size(text))
		}
		return text
	})
	expression, err := parser.ParseExpr(numbers)
	if err != nil {
		return 0, false
	}
	return valueOf(expression).Int()
}

func valueOf(e ast.Expr) ir.Dim {
	switch e := e.(type) {
	case *ast.ParenExpr:
		return valueOf(e.X)
	case *ast.BasicLit:
		if n, err := strconv.Atoi(e.Value); err == nil {
			return ir.Const(n)
		}
	case *ast.BinaryExpr:
		operations := map[token.Token]func(x, y ir.Dim) ir.Dim{token.ADD: ir.Dim.Add, token.SUB: ir.Dim.Sub, token.MUL: ir.Dim.Mul, token.QUO: ir.Dim.Div}
		if operation := operations[e.Op]; operation != nil {
			return operation(valueOf(e.X), valueOf(e.Y))
		}
	}
	return ir.Unknown
}
