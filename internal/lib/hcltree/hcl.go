package hcltree

import (
	"errors"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/scanner"
	"github.com/hashicorp/hcl/hcl/strconv"
	"github.com/hashicorp/hcl/hcl/token"
)

func parseHCL(src []byte) (*Value, error) {
	// The scanner ends a comment at \n only, so a comment that ends in a lone \r would swallow what follows.
	src = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(src)))
	if err := checkTokens(src); err != nil {
		return nil, err
	}
	file, err := parser.ParseDontErrorOnDuplicateKeys(src)
	if err != nil {
		if at, ok := errors.AsType[*parser.PosError](err); ok {
			return nil, syntaxError(at.Pos.Line, at.Err.Error())
		}
		return nil, syntaxError(1, err.Error())
	}
	return fromNode(file.Node, 1)
}

// syntaxError keeps the parser's message but not the text that it quotes,
// which may be a secret.
func syntaxError(line int, message string) error {
	switch {
	case strings.Contains(message, "Unknown token"):
		message = "expected a value (text needs double quotes)"
	case message == "illegal char":
		message = "a character that HCL does not allow here (for JSON, the text must open with its brace, and have no comments)"
	case strings.Contains(message, "expected start of object"):
		message = "expected '=' or '{' after a name"
	}
	return Errorf(max(line, 1), "%s", message)
}

// checkTokens refuses the text that the parser mishandles. The parser recurses without limit, and it
// silently drops a final assignment that was cut off after the equals sign.
func checkTokens(src []byte) error {
	var (
		scanErr error
		open    []int // lines of the unclosed brackets
		labels  int
		tokens  int
		last    token.Token
	)
	s := scanner.New(src)
	s.Error = func(pos token.Pos, msg string) {
		if scanErr == nil {
			scanErr = syntaxError(pos.Line, msg)
		}
	}
	for t := s.Scan(); t.Type != token.EOF && scanErr == nil; t = s.Scan() {
		tokens++
		if tokens > maxTokens {
			return Errorf(t.Pos.Line, "the text has more than %d tokens", maxTokens)
		}
		if t.Type == token.COMMENT {
			continue
		}
		if t.Type == token.IDENT || t.Type == token.STRING {
			labels++
		} else {
			labels = 0
		}
		switch t.Type {
		case token.LBRACE, token.LBRACK:
			open = append(open, t.Pos.Line)
		case token.RBRACE, token.RBRACK:
			open = open[:max(len(open)-1, 0)]
		}
		if len(open)+labels > MaxDepth {
			return tooDeep(t.Pos.Line)
		}
		last = t
	}
	switch {
	case scanErr != nil:
		return scanErr
	case last.Type == token.ASSIGN:
		return Errorf(last.Pos.Line, "the text ends where a value should follow")
	case len(open) > 0:
		return Errorf(open[len(open)-1], "the text ends before the bracket opened here is closed")
	}
	return nil
}

func fromNode(node ast.Node, line int) (*Value, error) {
	switch node := node.(type) {
	case *ast.ObjectType:
		return fromNode(node.List, node.Lbrace.Line)
	case *ast.ObjectList:
		object := &Value{Kind: Object, Line: line}
		for _, item := range node.Items {
			field, err := fromItem(item)
			if err != nil {
				return nil, err
			}
			object.Fields = append(object.Fields, field)
		}
		return object, nil
	case *ast.ListType:
		list := &Value{Kind: List, Line: node.Lbrack.Line}
		for _, item := range node.List {
			value, err := fromNode(item, list.Line)
			if err != nil {
				return nil, err
			}
			list.Items = append(list.Items, value)
		}
		return list, nil
	case *ast.LiteralType:
		return fromToken(node.Token)
	}
	return nil, Errorf(line, "expected a value")
}

func fromItem(item *ast.ObjectItem) (Field, error) {
	line := item.Pos().Line
	value, err := fromNode(item.Val, line)
	if err != nil {
		return Field{}, err
	}
	var field Field
	for _, key := range slices.Backward(item.Keys) {
		name, err := fromToken(key.Token)
		if err != nil {
			return Field{}, err
		}
		field = Field{Name: name.Text, Line: line, Block: !item.Assign.IsValid(), Value: value}
		value = &Value{Kind: Object, Line: line, Fields: []Field{field}}
	}
	return field, nil
}

func fromToken(t token.Token) (*Value, error) {
	value := &Value{Kind: String, Line: t.Pos.Line, Text: t.Text}
	switch t.Type {
	case token.BOOL:
		value.Kind = Bool
	case token.NUMBER, token.FLOAT:
		value.Kind = Number
	case token.HEREDOC:
		value.Text, _ = t.Value().(string)
	case token.STRING:
		text, err := strconv.Unquote(t.Text)
		if err != nil {
			return nil, Errorf(t.Pos.Line, "a string has a bad escape or an unclosed ${")
		}
		value.Text = text
	}
	return value, nil
}
