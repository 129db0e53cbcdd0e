//! Finds the examples in the pages and the manifests.

use std::path::Path;

use e2e::prelude::*;

pub const CLUSTER_ID: &str = "5f3c09a1b2d4e6f7";

/// What is no object that the lab's API server knows, and the test that names it and covers it.
const ELSEWHERE: [(&str, &str); 3] = [
    ("manifests/chart", "tests/tests/e2e/chart.rs"),
    ("manifests/monitoring", "scripts/check-packaging"),
    ("manifests/argocd", "scripts/check-packaging"),
];

pub enum Example {
    /// Whole objects, or part of one of this kind.
    Objects {
        kind: String,
        text: String,
    },
    Roster(String),
    Values(String),
    Kustomization(String),
    Json(String),
    Elsewhere(&'static str, &'static str),
}

fn objects(kind: &str, text: &str) -> Example {
    let (kind, text) = (kind.into(), text.into());
    Example::Objects { kind, text }
}

/// Each example in a page, with the number of its block's first line.
pub fn in_page(page: &str) -> Vec<(usize, Result<Example>)> {
    let (mut lines, mut found) = (page.lines().zip(1..), Vec::new());
    while let Some((line, number)) = lines.next() {
        let Some((indent, info)) = (line.split_once("```")).filter(|it| it.0.trim().is_empty())
        else {
            continue;
        };
        let body = lines
            .by_ref()
            .map(|(line, _)| line.strip_prefix(indent).unwrap_or(line));
        let body: String = (body.take_while(|it| *it != "```"))
            .flat_map(|it| [it, "\n"])
            .collect();
        found.extend(in_block(info, body).into_iter().map(|it| (number, it)));
    }
    found
}

fn in_block(info: &str, body: String) -> Vec<Result<Example>> {
    vec![match info.split_whitespace().collect::<Vec<_>>()[..] {
        ["sh"] => return in_shell(&body),
        ["yaml"] => Ok(objects("EtcdCluster", &body)),
        ["yaml", "roster"] => Ok(Example::Roster(body)),
        ["yaml", "values"] => Ok(Example::Values(body)),
        ["yaml", "kustomization"] => Ok(Example::Kustomization(body)),
        ["yaml", kind] => Ok(objects(kind, &body)),
        ["json"] => Ok(Example::Json(body)),
        ["text" | "promql"] if !body.contains("apiVersion:") => return Vec::new(),
        _ => Err(anyhow::anyhow!(
            "a block of the kind {info:?} cannot be placed"
        )),
    }]
}

fn in_shell(script: &str) -> Vec<Result<Example>> {
    let script = script.replace("\\\n", " ");
    let (mut lines, mut found) = (script.lines(), Vec::new());
    while let Some(line) = lines.next() {
        if let Some((_, rest)) = line.split_once("<<").filter(|_| !line.contains("<<<")) {
            let word = rest.split_whitespace().next().unwrap_or_default();
            let end = word.trim_matches(['\'', '"']);
            let body: Vec<_> = lines.by_ref().take_while(|it| *it != end).collect();
            found.push(heredoc(line, &body.join("\n"), end != word));
        } else if let Some((_, rest)) = line.split_once(" patch ")
            && let Some((_, patch)) = rest.split_once(" -p '")
        {
            let kind = match rest.split([' ', '/']).next().unwrap_or_default() {
                "elcluster" | "etcd" => "EtcdCluster",
                "elschedule" => "EtcdBackupSchedule",
                other => other,
            };
            found.push(Ok(objects(
                kind,
                patch.split('\'').next().unwrap_or_default(),
            )));
        }
    }
    found
}

fn heredoc(command: &str, body: &str, is_literal: bool) -> Result<Example> {
    ensure!(
        command.contains("kubectl"),
        "this heredoc is not for kubectl: {command}"
    );
    let mut text = body.to_owned();
    if !is_literal {
        while let Some((before, rest)) = text.split_once("$(")
            && let Some((inner, after)) = rest.split_once(')')
            && inner.contains("clusterId")
        {
            text = format!("{before}{CLUSTER_ID}{after}");
        }
        text = text.replace("$id", CLUSTER_ID);
        ensure!(
            !text.contains('$'),
            "only $id and $(... clusterId ...) can be filled in"
        );
    }
    Ok(objects("EtcdCluster", &text))
}

fn in_manifest(path: &str, text: String) -> Result<Example> {
    let is_within = |(directory, _): &&(&str, &str)| Path::new(path).starts_with(directory);
    if let Some((directory, test)) = ELSEWHERE.iter().find(is_within) {
        return Ok(Example::Elsewhere(directory, test));
    }
    if path.starts_with("manifests/kustom") {
        return Ok(Example::Kustomization("resources: [../manifests]".into()));
    }
    ensure!(text.contains("apiVersion:"), "this file cannot be placed");
    Ok(objects("EtcdCluster", &text))
}

fn files(directory: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(lab::file(directory))? {
        let entry = entry?;
        let path = format!("{directory}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            found.extend(files(&path)?);
        } else {
            found.push(path);
        }
    }
    Ok(found)
}

pub fn all_examples() -> Result<Vec<(String, Result<Example>)>> {
    let read = |path: &str| std::fs::read_to_string(lab::file(path));
    let mut pages = files("docs")?;
    pages.retain(|path| path.ends_with(".md"));
    let mut found = Vec::new();
    for path in pages
        .into_iter()
        .chain(["README.md".into(), "CONTRIBUTING.md".into()])
    {
        let examples = in_page(&read(&path)?).into_iter();
        found.extend(examples.map(|(line, it)| (format!("{path}:{line}"), it)));
    }
    for path in files("manifests")? {
        let example = in_manifest(&path, read(&path)?);
        found.push((path, example));
    }
    Ok(found)
}
