//! Instruments the Rust files in its arguments, in place, so that one build contains every mutant
//! and `crate::mutant::is_active` selects one at run time.

use std::fs;

use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, ExprAwait, Stmt, parse_quote};

/// Awaited methods that are timers rather than service calls, and are not mutated.
const TIMER_METHODS: [&str; 2] = ["every", "sleep"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in std::env::args().skip(1) {
        let mut file = syn::parse_file(&fs::read_to_string(&path)?)?;
        Mutator { path: &path, database: None }.visit_file_mut(&mut file);
        fs::write(&path, file.into_token_stream().to_string())?;
    }
    Ok(())
}

struct Mutator<'a> {
    path: &'a str,
    /// The receiver of the `begin` call that created `tx`, if one is in scope.
    database: Option<Expr>,
}

/// Collects awaited expressions, excluding those in closures and async blocks.
#[derive(Default)]
struct CallCollector<'a>(Vec<&'a Expr>);

impl<'a> Visit<'a> for CallCollector<'a> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Closure(_) | Expr::Async(_) => return,
            Expr::Await(ExprAwait { base, .. }) if !is_call_of(base, &TIMER_METHODS) => {
                self.0.push(base)
            }
            _ => {}
        }
        syn::visit::visit_expr(self, expr);
    }
}

fn collect_calls(statement: &Stmt) -> Vec<&Expr> {
    let mut collector = CallCollector::default();
    collector.visit_stmt(statement);
    collector.0
}

fn is_call_of(expr: &Expr, names: &[&str]) -> bool {
    matches!(expr, Expr::MethodCall(call) if names.iter().any(|name| call.method == name))
}

fn uses_transaction(code: impl ToTokens) -> bool {
    code.to_token_stream()
        .to_string()
        .split(|c: char| !c.is_alphanumeric())
        .any(|token| token == "tx")
}

fn find_begin_receiver(statement: &Stmt) -> Option<Expr> {
    match collect_calls(statement)[..] {
        [Expr::MethodCall(call)] if call.method == "begin" => Some((*call.receiver).clone()),
        _ => None,
    }
}

impl Mutator<'_> {
    fn build_guard(&self, mutation: &str, code: &impl Spanned) -> Expr {
        let start = code.span().start();
        let name = format!("{}:{}:{} {mutation}", self.path, start.line, start.column + 1);
        parse_quote!(crate::mutant::is_active(#name))
    }

    /// Returns a guarded copy of `block` with the statements at `index` and `index + 1` swapped, if
    /// both contain calls and neither is a declaration.
    fn swap_statements(&self, block: &Block, index: usize) -> Option<Expr> {
        let (before, [first, second, after @ ..]) = block.stmts.split_at(index) else {
            return None;
        };
        let (Stmt::Expr(..), Stmt::Expr(next, semicolon)) = (first, second) else { return None };
        (!collect_calls(first).is_empty() && !collect_calls(second).is_empty()).then_some(())?;
        let commits = uses_transaction(first)
            && collect_calls(second)
                .iter()
                .any(|call| is_call_of(call, &["commit"]) && uses_transaction(call));
        let database = before.iter().rev().find_map(find_begin_receiver).or(self.database.clone());
        let rebind_tx = commits.then(|| quote!(let tx = #database;));
        let guard =
            self.build_guard(if commits { "after its commit" } else { "after the next" }, first);
        let result = (semicolon.is_none() && after.is_empty()).then(|| quote!(result));
        Some(
            parse_quote!(if #guard { #(#before)* let result = #next; #rebind_tx #first #(#after)* #result }),
        )
    }
}

impl VisitMut for Mutator<'_> {
    fn visit_block_mut(&mut self, block: &mut Block) {
        let swaps: Vec<_> =
            (0..block.stmts.len()).filter_map(|index| self.swap_statements(block, index)).collect();
        let outer_database = self.database.clone();
        for statement in &mut block.stmts {
            let begin_receiver = find_begin_receiver(statement);
            self.visit_stmt_mut(statement);
            self.database = begin_receiver.or(self.database.take());
        }
        self.database = outer_database;
        if !swaps.is_empty() {
            *block = parse_quote!({ #(#swaps else)* #block });
        }
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let original = expr.clone();
        visit_mut::visit_expr_mut(self, expr);
        let (Expr::Await(ExprAwait { base, .. }), Expr::Await(mutated)) = (&original, &*expr)
        else {
            return;
        };
        if is_call_of(base, &TIMER_METHODS) {
            return;
        }
        let (call, dropped, ignored) = (
            &mutated.base,
            self.build_guard("dropped", base),
            self.build_guard("error ignored", base),
        );
        *expr = parse_quote!(crate::mutant::await_mutated!(#call, #dropped, #ignored));
        let is_statement =
            uses_transaction(base) && !is_call_of(base, &["commit", "rollback", "prepare"]);
        if let (true, Some(database)) = (is_statement, &self.database) {
            let guard = self.build_guard("outside its transaction", base);
            *expr = parse_quote!((if #guard { let tx = #database; #original } else { #expr }));
        }
    }
}
