{
let context = mca_runtime::Context::builder().gpu("0").build()?;
let choice = context.choose()?;
println!("{} on {}", choice.transport(), choice.nic().name);
for lost in choice.rejected() {
    println!("not {lost}");
}
}
