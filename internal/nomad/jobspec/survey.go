package jobspec

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/hashicorp/nomad/api"
)

const maxConfigDepth = 12 // of a driver's config or a scaling policy

// survey visits every field of a job as it arrived. It reports the gaps that
// the job asks for and gives one form to what has several: empty lists and maps
// become nil, and free-form values get JSON's types. It returns false if the
// job is too damaged or too large to check further. Refused blocks are not
// entered; with drop, they are removed.
func (p place) survey(job *api.Job, drop bool) bool {
	s := surveyor{sound: true, drop: drop}
	s.block(p, reflect.ValueOf(job).Elem())
	return s.sound
}

type surveyor struct {
	blocks int
	sound  bool
	drop   bool
}

func (s *surveyor) stop(p place, format string, args ...any) {
	s.sound = false
	p.fail(format, args...)
}

func (s *surveyor) block(p place, block reflect.Value) {
	if s.blocks++; s.blocks > maxBlocks {
		if s.blocks == maxBlocks+1 {
			s.stop(p, "a job may have at most %d blocks", maxBlocks)
		}
		return
	}
	for _, f := range fieldsOf(block.Type()).all {
		v := block.FieldByIndex(f.Index)
		if serverSet[f.id] && f.id != "Job.ConsulNamespace" && f.id != "Job.VaultNamespace" {
			continue
		}
		if (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0 {
			v.SetZero()
		}
		if gap, ok := gaps[f.id]; ok && gap.askedBy(v) {
			gap.report(p.in(f.name), f.name)
			if s.drop && gap.refused && f.kind == "block" {
				v.SetZero()
			}
			continue
		}
		s.field(p, f, v)
	}
}

func (s *surveyor) field(p place, f field, v reflect.Value) {
	switch {
	case v.IsZero():
	case v.Type() == reflect.TypeFor[map[string]any]():
		config, err := plain(v.Interface(), maxConfigDepth)
		if err != nil {
			s.stop(p.in(f.name), "%s %v", f.name, err)
			return
		}
		v.Set(reflect.ValueOf(config))
	case v.Kind() == reflect.Pointer && v.Elem().Kind() == reflect.Struct:
		s.block(p.in(f.name), v.Elem())
	case f.kind != "block" || isSettings(v.Type()) || v.Kind() != reflect.Slice && v.Kind() != reflect.Map:
	case v.Len() > maxList:
		s.stop(p.in(f.name), "there are %d %s blocks; the limit is %d", v.Len(), f.name, maxList)
	case v.Kind() == reflect.Map:
		blocks := entries(v)
		for _, label := range slices.Sorted(maps.Keys(blocks)) {
			if blocks[label].IsNil() {
				s.stop(p.in(f.name, label), "the %s is null", f.name)
			} else {
				s.block(p.in(f.name, label), blocks[label].Elem())
			}
		}
	default:
		for i := range v.Len() {
			item := reflect.Indirect(v.Index(i))
			if !item.IsValid() {
				s.stop(p.in(f.name), "%s %d is null", f.name, i+1)
			} else if label := fieldsOf(item.Type()).label; label != nil {
				s.block(p.in(f.name, text(item.FieldByIndex(label))), item)
			} else {
				s.block(p.nth(f.name, i), item)
			}
		}
	}
}

// plain returns v in the types that decoding JSON gives.
func plain(v any, depth int) (any, error) {
	var err error
	switch rv := reflect.ValueOf(v); {
	case depth < 0:
		return nil, fmt.Errorf("is nested more than %d deep", maxConfigDepth)
	case rv.Kind() == reflect.Map:
		object := make(map[string]any, rv.Len())
		for key, item := range rv.Seq2() {
			if object[text(key)], err = plain(item.Interface(), depth-1); err != nil {
				return nil, err
			}
		}
		return object, nil
	case rv.Kind() == reflect.Slice:
		list := make([]any, rv.Len())
		for i := range list {
			if list[i], err = plain(rv.Index(i).Interface(), depth-1); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	var scalar any
	if encoded, err := json.Marshal(v); err != nil || json.Unmarshal(encoded, &scalar) != nil {
		return nil, errors.New("holds a value that JSON cannot carry")
	}
	return scalar, nil
}
