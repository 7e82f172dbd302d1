// The types of the console's scripts. Those of the API are made from /openapi.json, by tests/ops/http/test_console_types.py.

type Paths = import("../../build/console/openapi").paths;
type Schemas = import("../../build/console/openapi").components["schemas"];

/** The server sends every field, even one that has a default. */
type Whole<T> = T extends object ? { [Key in keyof T]-?: Whole<T[Key]> } : T;
type Sent<Name extends keyof Schemas> = Whole<Schemas[Name]>;
type Verdict = Sent<"Verdict">;
type Label = "benign" | "harmful";

type Method = "get" | "post" | "patch" | "delete";
/** As "GET /v1/posts/{post_id}". */
type Route = {
  [Path in keyof Paths]: { [M in Method]: Paths[Path][M] extends object ? `${Uppercase<M>} ${Path}` : never }[Method];
}[keyof Paths];
type Operation<R> = R extends `${infer M} ${infer Path extends keyof Paths}` ? Paths[Path][Lowercase<M> & Method] : never;
type BodyOf<R> = Operation<R> extends { requestBody?: { content: { "application/json": infer Body } } } ? Body : never;
type Asked<R> = Operation<R> extends { parameters: infer Parameters }
  ? Omit<Parameters, "header" | "cookie"> & { body?: BodyOf<R>; patience?: number }
  : never;
type Answer<R> = Operation<R> extends { responses: { 200: { content: { "application/json": infer Body } } } } ? Whole<Body> : never;

/** A form's control, as its handlers see it. */
type Control = HTMLInputElement;
type Handler<E> = (event: E & { currentTarget: Control }) => unknown;
interface Attributes {
  /** Tells it from its siblings, so that one thing's element is never reused for another. */
  key?: string | number;
  /** Is called once it is on the page. */
  created?: (node: any) => unknown;
  onclick?: Handler<MouseEvent>;
  onkeydown?: Handler<KeyboardEvent>;
  oninput?: Handler<Event>;
  onsubmit?: Handler<Event>;
  onclose?: Handler<Event>;
  [name: string]: unknown;
}
interface Described {
  tag: string;
  attributes: Attributes;
  children: (Described | string)[];
}
/** False, null and "" show nothing. */
type Child = Described | string | number | false | null | undefined | Child[];
interface Page {
  view(): Child;
  ignoresKey?(key: string): boolean;
}
