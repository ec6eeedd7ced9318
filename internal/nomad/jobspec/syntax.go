package jobspec

import (
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const (
	maxSource  = 4 << 20 // bytes in a job file or a variable file
	maxTokens  = 500_000
	maxNesting = 64  // open brackets, quotes and template directives
	maxChain   = 500 // operators in the expressions that are open at one point
)

// parseHCL parses a file, once it is sure that the parser and the evaluator,
// which both recurse without a limit of their own, will not go too deep.
func parseHCL(filename string, src []byte) (*hclsyntax.Body, hcl.Diagnostics) {
	if diags := checkSize(filename, src, hclsyntax.LexConfig, true); diags != nil {
		return nil, diags
	}
	file, diags := hclsyntax.ParseConfig(src, filename, hcl.InitialPos)
	return file.Body.(*hclsyntax.Body), diags
}

type lexer func([]byte, string, hcl.Pos) (hclsyntax.Tokens, hcl.Diagnostics)

// lexWithin returns the tokens of a file that has at most maxTokens. The lexer keeps all that it
// finds, so it is given ever longer prefixes of the file, each too short to hold many more than that.
func lexWithin(filename string, src []byte, lex lexer) (hclsyntax.Tokens, hcl.Diagnostics) {
	const leastStep = maxTokens / 4
	for end, found := 0, 0; ; {
		end = min(end+maxTokens-found+leastStep, len(src)) // a byte adds one token at most
		tokens, diags := lex(src[:end], filename, hcl.InitialPos)
		found = len(tokens)
		if found > maxTokens {
			return nil, problem(hcl.Range{Filename: filename}, "the file has more than %d tokens, which is the limit", maxTokens)
		} else if end == len(src) {
			return tokens, diags
		}
	}
}

func checkSize(filename string, src []byte, lex lexer, lines bool) hcl.Diagnostics {
	if len(src) > maxSource {
		return problem(hcl.Range{Filename: filename}, "the file has %d bytes; the limit is %d", len(src), maxSource)
	}
	tokens, diags := lexWithin(filename, src, lex)
	if diags.HasErrors() {
		return diags
	}
	type level struct {
		chain int  // operators met before this level opened
		lines bool // a line break ends an expression
	}
	open := []level{{lines: lines}}
	chain, directives := 0, 0
	var previous hclsyntax.TokenType // the previous token that was not a line break or a comment
	for _, token := range tokens {
		top := &open[len(open)-1]
		switch token.Type {
		case hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenOBrace, hclsyntax.TokenOQuote,
			hclsyntax.TokenOHeredoc, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			if token.Type == hclsyntax.TokenOBrack {
				chain++ // it may be an index
			}
			open = append(open, level{chain, token.Type == hclsyntax.TokenOBrace})
		case hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenCBrace, hclsyntax.TokenCQuote,
			hclsyntax.TokenCHeredoc, hclsyntax.TokenTemplateSeqEnd:
			if len(open) > 1 {
				chain = top.chain
				open = open[:len(open)-1]
			}
		case hclsyntax.TokenIdent:
			switch word := string(token.Bytes); {
			case previous == hclsyntax.TokenTemplateControl && (word == "if" || word == "for"):
				directives++
			case previous == hclsyntax.TokenTemplateControl && (word == "endif" || word == "endfor"):
				directives = max(0, directives-1)
			case previous == hclsyntax.TokenOBrace && word == "for":
				top.lines = false
			}
		case hclsyntax.TokenComma:
			chain = top.chain
		case hclsyntax.TokenNewline, hclsyntax.TokenComment:
			if top.lines && token.Range.End.Line > token.Range.Start.Line && token.Bytes[len(token.Bytes)-1] == '\n' {
				chain = top.chain
			}
		case hclsyntax.TokenNumberLit:
			if _, exponent, _ := strings.Cut(strings.ToLower(string(token.Bytes)), "e"); len(token.Bytes) > maxDigits || len(exponent) > 4 {
				return problem(token.Range, "a number has more than %d digits", maxDigits)
			}
		case hclsyntax.TokenQuotedLit, hclsyntax.TokenStringLit:
		default:
			chain++
		}
		if token.Type != hclsyntax.TokenNewline && token.Type != hclsyntax.TokenComment {
			previous = token.Type
		}
		if len(open)+directives > maxNesting {
			return problem(token.Range, "nested more than %d deep", maxNesting)
		}
		if chain > maxChain {
			return problem(token.Range, "an expression has more than %d operators", maxChain)
		}
	}
	return nil
}

func problem(at hcl.Range, format string, args ...any) hcl.Diagnostics {
	return hcl.Diagnostics{{Severity: hcl.DiagError, Summary: fmt.Sprintf(format, args...), Subject: &at}}
}
