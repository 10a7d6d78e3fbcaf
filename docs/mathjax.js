// The Markdown extension has already marked the mathematics, so nothing else is searched for it.
window.MathJax = { options: { ignoreHtmlClass: ".*|", processHtmlClass: "arithmatex" } };
