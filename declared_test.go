package onnxsplit_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/onnxsplit/onnxsplit"
	"github.com/onnxsplit/onnxsplit/compare"
	"github.com/onnxsplit/onnxsplit/internal/onnxpb"
	"github.com/onnxsplit/onnxsplit/internal/testaid/onnxtext"
)

func TestTheSecondFileIsAsValidAsTheFirst(t *testing.T) {
	type edit func(*onnxpb.ModelProto)
	none := func(*onnxpb.ModelProto) {}
	declare := func(typeOfH string) edit {
		return func(m *onnxpb.ModelProto) {
			var donor onnxpb.ModelProto
			if err := proto.Unmarshal(onnxtext.Bytes("g ("+typeOfH+" h) => (float y) { y = Identity(h) }", nil), &donor); err != nil {
				t.Fatal(err)
			}
			m.Graph.ValueInfo = donor.Graph.Input
		}
	}
	classes := func(list string) edit {
		return func(m *onnxpb.ModelProto) {
			m.MetadataProps = []*onnxpb.StringStringEntryProto{{Key: new("classes"), Value: &list}}
		}
	}
	gate := compare.Options{MinCosine: map[string]float64{"": 0.9}}
	for _, c := range []struct {
		a, b    edit
		options compare.Options
		want    compare.Verdict
		says    string
	}{
		{a: none, b: declare("float[N,4]"), want: compare.Equal},
		{a: none, b: declare("float[1,4]"), want: compare.Different, says: `declares "h" as float32[1,4], but it can be [2,4]`},
		{a: none, b: declare("float[N,N]"), want: compare.Different, says: `declares "h" as float32[N,N]`},
		{a: declare("float[N,N]"), b: declare("float[N,N]"), want: compare.Equal},
		{a: none, b: func(m *onnxpb.ModelProto) { m.IrVersion = new(int64(15)) }, want: compare.Different, says: "IR version 15"},
		{a: none, b: declare("float[N,4,1]"), want: compare.Different, says: `declares "h"`},
		{a: none, b: declare("float[1,4]"), options: gate, want: compare.Equal, says: `declares "h"`},
		{a: declare("float[1,4]"), b: declare("float[1,4]"), want: compare.Equal},
		{a: declare("float[1,4]"), b: declare("float[N,5]"), want: compare.Different, says: `declares "h"`},
		{a: none, b: declare("float16[N,4]"), want: compare.Different, says: "declared as float16, and is float32"},
		{a: none, b: declare("float16[N,4]"), options: gate, want: compare.Different, says: "declared as float16"},
		{a: declare("float16[N,4]"), b: none, want: compare.Equal},
		{a: none, b: func(m *onnxpb.ModelProto) { m.Graph.Node[0].Name, m.Graph.Node[1].Name = new("n"), new("n") },
			want: compare.Different, says: "an earlier node has its name"},
		{a: classes("cat,dog"), b: classes("dog,cat"), want: compare.Equal, says: `"classes" was "cat,dog", and is "dog,cat"`},
		{a: classes("cat,dog"), b: none, want: compare.Equal, says: `lacks the metadata "classes"`},
		{a: none, b: classes("cat,dog"), want: compare.Equal, says: `adds the metadata "classes"`},
		{a: none, b: func(m *onnxpb.ModelProto) { o := m.Graph.Output; o[0], o[1] = o[1], o[0] },
			want: compare.Equal, says: `order of the outputs was "y", "z", and is "z", "y"`},
		{a: none, b: func(m *onnxpb.ModelProto) { i := m.Graph.Input; i[0], i[1] = i[1], i[0] }, want: compare.Equal, says: "order of the inputs"},
	} {
		save := func(change edit) string {
			const text = "g (float[N,4] x, float[N,4] u) => (float[N,4] y, float[N,4] z) { h = Relu(x) y = Neg(h) z = Abs(u) }"
			var m onnxpb.ModelProto
			if err := proto.Unmarshal(onnxtext.Bytes(text, nil), &m); err != nil {
				t.Fatal(err)
			}
			change(&m)
			path := filepath.Join(t.TempDir(), "model.onnx")
			data, _ := proto.Marshal(&m)
			if err := os.WriteFile(path, data, 0o666); err != nil {
				t.Fatal(err)
			}
			return path
		}
		r, err := onnxsplit.Compare(t.Context(), save(c.a), save(c.b), onnxsplit.CompareOptions{Options: c.options})
		if err != nil {
			t.Fatal(err)
		}
		if text := r.Summary + strings.Join(r.Notes, "\n"); r.Verdict != c.want || !strings.Contains(text, c.says) || c.says == "" && len(r.Notes) > 0 {
			t.Errorf("got %s: %s; want %s, with %q", r.Verdict, text, c.want, c.says)
		}
	}
}
